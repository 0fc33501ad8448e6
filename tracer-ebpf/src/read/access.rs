//! Reading kernel structures by member name, in the cheapest way that the kernel allows.
//!
//! A read that faults gives 0. Members are named by paths such as `bi_iter.bi_size` or
//! `bi_bdev->bd_dev`. Where kernels differ, alternatives are separated by `|`.

use crate::Error;
use crate::build::{Builder, Test};
use crate::ir::{Callee, Operand, Width};
use crate::kernel::btf::{BtfKind, TypeId};
use crate::kernel::members::{Found, find};

/// A pointer to a kernel structure: `offset` bytes past `base`.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    base: Operand,
    offset: u32,
    ty: TypeId,
    /// Whether the verifier knows the type at `base`. If so, members can be read with direct loads.
    typed: bool,
}

impl Pointer {
    /// The pointer itself, to pass to a helper that requires one whose type the verifier knows.
    pub fn operand(self) -> Operand {
        self.base
    }

    pub fn is_typed(self) -> bool {
        self.typed
    }
}

impl<'k> Builder<'k> {
    fn lacks(&self, what: String) {
        self.fail(Error::new(format!(
            "this kernel has no {what}, which tracer needs for this program"
        )));
    }

    fn structure(&self, name: &str) -> TypeId {
        let found = self.kernel.structure(name).map(|ty| ty.id);
        found.unwrap_or_else(|| {
            self.lacks(format!("`struct {name}`"));
            TypeId(0)
        })
    }

    fn member(&self, structure: TypeId, path: &str) -> Found<'k> {
        let ty = self.kernel.btf.get(structure);
        find(ty, path).unwrap_or_else(|| {
            self.lacks(format!("`{path}` in `struct {}`", ty.name()));
            Found {
                ty: self.kernel.btf.get(TypeId(0)),
                bit_offset: 0,
                bits: None,
                in_union: true,
            }
        })
    }

    pub fn enumerator(&self, name: &str) -> i64 {
        self.kernel.btf.enumerator(name).unwrap_or_else(|| {
            self.lacks(format!("`{name}`"));
            0
        })
    }

    /// The mask of a flag, given the enumerator that holds its bit number.
    pub fn flag_bit(&self, name: &str) -> i64 {
        1 << self.enumerator(name)
    }

    pub fn size_of(&self, structure: &str) -> u32 {
        self.kernel.btf.get(self.structure(structure)).size()
    }

    pub fn offset_of(&self, structure: &str, path: &str) -> u32 {
        self.member(self.structure(structure), path).bit_offset / 8
    }

    /// Treats a number as the address of a `struct structure`.
    pub fn pointer(&self, address: Operand, structure: &str) -> Pointer {
        Pointer {
            base: address,
            offset: 0,
            ty: self.structure(structure),
            typed: false,
        }
    }

    /// A pointer that the verifier knows to be a `struct structure` and not NULL.
    pub fn typed_pointer(&self, pointer: Operand, structure: &str) -> Pointer {
        Pointer {
            typed: true,
            ..self.pointer(pointer, structure)
        }
    }

    /// Argument `index` of a tracepoint, as a number.
    pub fn tracepoint_argument(&self, context: Operand, index: u32) -> Operand {
        self.scalar(self.load_stable(context, 8 * index, Width::W64))
    }

    /// Argument `index` of a tracepoint, which is never NULL.
    pub fn tracepoint_pointer(&self, context: Operand, index: u32, structure: &str) -> Pointer {
        self.typed_pointer(self.load_stable(context, 8 * index, Width::W64), structure)
    }

    /// The pointer as a number.
    pub fn address(&self, pointer: Pointer) -> Operand {
        match pointer.typed {
            true => self.add(self.scalar(pointer.base), pointer.offset),
            false => self.add(pointer.base, pointer.offset),
        }
    }

    pub fn is_null(&self, pointer: Pointer) -> Test {
        self.address(pointer).zero()
    }

    /// Follows every `->` in a path. Returns where that leads, and the rest of the path.
    fn last_step<'p>(&self, pointer: Pointer, path: &'p str) -> (Pointer, &'p str) {
        let steps = path.rsplit_once("->");
        steps.map_or((pointer, path), |(to, last)| {
            (self.follow(pointer, to), last)
        })
    }

    /// `&pointer->path`
    pub fn inside(&self, pointer: Pointer, path: &str) -> Pointer {
        let found = self.member(pointer.ty, path);
        let inner = Pointer {
            offset: pointer.offset + found.bit_offset / 8,
            ty: found.ty.resolved().id,
            ..pointer
        };
        if found.in_union {
            Pointer {
                base: self.address(inner),
                offset: 0,
                typed: false,
                ..inner
            }
        } else {
            inner
        }
    }

    /// The `struct structure` whose member `path` is at `address`.
    pub fn container(&self, address: Operand, structure: &str, path: &str) -> Pointer {
        let start = self.sub(address, self.offset_of(structure, path));
        self.pointer(start, structure)
    }

    /// `pointer->path`, an integer or a pointer, as a number.
    pub fn field(&self, pointer: Pointer, path: &str) -> Operand {
        let (pointer, path) = self.last_step(pointer, path);
        let found = self.member(pointer.ty, path);
        let ty = found.ty.int_type();
        let width = Width::within(ty.bytes);
        let kind = found.ty.resolved().kind;
        // For a plain load of a pointer, the verifier searches all the kernel's types to learn
        // whether to trust it, which takes milliseconds.
        let is_slow = kind == BtfKind::Pointer && self.peeks_cheaply();
        let plain = !found.in_union && found.bits.is_none() && kind != BtfKind::Struct && !is_slow;
        let offset = found.bit_offset / (8 * width as u32) * width as u32;
        let value = match found.bits {
            None if plain && pointer.typed => {
                self.load_stable(pointer.base, pointer.offset + found.bit_offset / 8, width)
            }
            None => self.peek(self.address(pointer), found.bit_offset / 8, width),
            Some(bits) => {
                let unit = self.peek(self.address(pointer), offset, width);
                return self.bits(unit, (found.bit_offset - 8 * offset) as u8, bits, ty.signed);
            }
        };
        let is_pointer = pointer.typed && plain && kind == BtfKind::Pointer;
        if is_pointer {
            self.scalar(value)
        } else {
            self.narrow(value, ty)
        }
    }

    /// `pointer->path`, a pointer to a struct.
    pub fn follow(&self, pointer: Pointer, path: &str) -> Pointer {
        let (pointer, path) = self.last_step(pointer, path);
        let found = self.member(pointer.ty, path);
        let pointee = found.ty.resolved().target();
        // Kernels that have the cast also insist on NULL checks for some members, which we
        // cannot know; and all refuse to follow pointers tagged `__user` or `__percpu`.
        let typed = pointer.typed
            && !found.in_union
            && pointee.kind != BtfKind::TypeTag
            && pointee.resolved().kind == BtfKind::Struct
            && !self.peeks_cheaply();
        let base = if typed {
            let offset = pointer.offset + found.bit_offset / 8;
            self.load_stable(pointer.base, offset, Width::W64)
        } else {
            self.field(pointer, path)
        };
        let ty = match pointee.resolved() {
            forward if forward.kind == BtfKind::Forward => self.structure(forward.name()),
            ty => ty.id,
        };
        Pointer {
            base,
            offset: 0,
            ty,
            typed,
        }
    }

    /// The `n`th eight bytes of an array member.
    pub fn array_word(&self, pointer: Pointer, path: &str, n: u32) -> Operand {
        let array = self.inside(pointer, path);
        if array.typed {
            self.load_stable(array.base, array.offset + 8 * n, Width::W64)
        } else {
            self.peek(array.base, array.offset + 8 * n, Width::W64)
        }
    }

    /// Whether [`Self::peek`] is a plain load, and not a call.
    pub fn peeks_cheaply(&self) -> bool {
        self.kernel.byte_view().is_some()
    }

    /// Copies the string in a short array at any kernel address. Yields the bytes that it takes,
    /// or if it cannot be read less than 2.
    pub fn peek_text(&self, to: Operand, size: u32, array: Operand) -> Operand {
        if self.peeks_cheaply() {
            self.copy_words(to, size, |offset| self.peek(array, offset, Width::W64))
        } else {
            self.read_kernel_string(to, size, array)
        }
    }

    /// Reads from any kernel address. The result is taken not to change during a firing.
    pub fn peek(&self, address: Operand, offset: u32, width: Width) -> Operand {
        match self.kernel.byte_view() {
            Some(view) if offset + 8 <= view.size => {
                let bytes =
                    self.invoke(Callee::Kernel(view.cast), &[address, view.ty.into()], true);
                self.load_stable(bytes, offset, width)
            }
            _ => self.with_key(0, |word| {
                self.read_kernel(word, width as u32, self.add(address, offset));
                self.load_word(word, 0)
            }),
        }
    }
}
