//! Recognising the current thread's system call and reading its arguments, in either ABI.

use super::access::Pointer;
use crate::build::{Builder, Label};
use crate::ir::{Operand, helpers};

/// `UIO_MAXIOV`
const VECTORS: u32 = 1024;

impl Builder<'_> {
    /// 1 if the current thread is in a 32-bit system call, else 0.
    pub fn in_compat_syscall(&self) -> Operand {
        self.is_in_compat_syscall(self.current_task())
    }

    pub fn is_in_compat_syscall(&self, task: Pointer) -> Operand {
        let (member, bit) = self.arch().syscalls.compat_flag;
        self.and(self.lshr(self.field(task, member), bit), 1)
    }

    /// The number of the system call that `registers` were saved for.
    pub fn syscall_number(&self, registers: Pointer) -> Operand {
        self.field(registers, self.arch().syscalls.number)
    }

    pub fn syscall_argument(&self, registers: Pointer, compat: Operand, index: u32) -> Operand {
        let names =
            (self.arch().syscalls.abis).map(|abi| abi.arguments.get(index as usize).copied());
        let [Some(wide), Some(narrow)] = names else {
            return 0.into();
        };
        let narrow = self.low_u32(self.field(registers, narrow));
        self.blend(self.sub(0, compat), narrow, self.field(registers, wide))
    }

    /// A number of up to eight bytes in the current process's memory, or 0 if it cannot be read.
    pub fn user_word(&self, address: Operand, size: Operand) -> Operand {
        self.with_key(0, |word| {
            self.call(
                helpers::PROBE_READ_USER,
                &[word, self.bound(size, 8), address],
            );
            self.load_word(word, 0)
        })
    }

    /// The sum of the lengths in an array of the current process's `struct iovec`.
    pub fn vector_bytes(&self, vectors: Operand, count: Operand, compat: Operand) -> Operand {
        self.routine(
            "vector_bytes",
            [vectors, count, compat],
            |[vectors, count, compat]| {
                let (total, width) = (self.cell(0), self.lshr(8, compat));
                self.repeat(self.bound(count, VECTORS), |turn| {
                    let at = self.add(
                        vectors,
                        self.mul(self.add(self.shl(turn.index, 1), 1), width),
                    );
                    self.set(total, self.add(self.get(total), self.user_word(at, width)));
                });
                self.get(total)
            },
        )
    }

    /// Goes to `other` unless the current system call, of this number, is one of these.
    pub fn unless_syscall(&self, number: Operand, names: &[&str], other: Label) {
        let known = self.arch().syscalls.numbers();
        self.block(|found| {
            for abi in 0..2 {
                for call in names.iter().filter_map(|name| known.get(name)?[abi]) {
                    self.when(number.is(call), || {
                        self.goto_if(self.in_compat_syscall().is(abi), found)
                    });
                }
            }
            self.goto(other);
        });
    }

    /// Reads an argument that several calls have, each at its own position, and yields what
    /// `convert` makes of it. Goes to `other` for any other call.
    pub fn argument_of_syscalls(
        &self,
        (number, registers): (Operand, Pointer),
        calls: &[(&[&str], u32)],
        other: Label,
        convert: impl Fn(Operand) -> Operand,
    ) -> Operand {
        let result = self.var(0);
        self.block(|found| {
            for &(names, position) in calls {
                self.block(|next| {
                    self.unless_syscall(number, names, next);
                    let word = self.syscall_argument(registers, self.in_compat_syscall(), position);
                    self.assign(result, convert(word));
                    self.goto(found);
                });
            }
            self.goto(other);
        });
        self.read(result)
    }
}
