//! Reading the facts of a request, at its submission or at its completion.

use super::opcodes::{Form, Opcode, PATHS};

use crate::build::{Builder, Label, Test};
use crate::builtins::errno;
use crate::ir::{Operand, Width};
use crate::providers::fsinfo::facts::OpFact::{self, *};
use crate::providers::fsinfo::facts::{self, Operation, Route, UNKNOWN};
use crate::providers::fsinfo::{Operations, Probe, names};
use crate::read::access::Pointer;
use crate::read::calls::Sites;
use crate::read::file::{NoPath, Tag};

/// `IOSQE_FIXED_FILE`, in a request's flags.
const FIXED_FILE: u32 = 1 << 0;
const SPLICE_FROM_FIXED: u32 = 1 << 31;
const ANY_SLOT: u32 = u32::MAX;
const BY_NAME: [Form; 4] = [Form::Open, Form::Rename, Form::Remove, Form::Stat];
/// `struct io_uring_recvmsg_out`
const MESSAGE_HEADER: u32 = 16;

#[derive(Clone, Copy)]
pub struct Request<'r> {
    ops: &'r Operations<'r>,
    b: &'r Builder<'r>,
    rows: &'r [Opcode],
    row: Operand,
    pub at: Pointer,
}

impl<'r> Request<'r> {
    /// Goes to `other` unless its opcode matters.
    pub fn identify(
        ops: &'r Operations<'r>,
        (rows, index): &'r (Vec<Opcode>, Vec<u32>),
        address: Operand,
        other: Label,
    ) -> Self {
        let (b, at) = (ops.b, ops.b.pointer(address, "io_kiocb"));
        let position = b.table_entry(index, b.field(at, "opcode"));
        b.goto_if(position.zero(), other);
        Self {
            ops,
            b,
            rows,
            row: b.sub(position, 1),
            at,
        }
    }

    pub fn handle(self) -> Operand {
        self.b.address(self.at)
    }

    pub fn is(self, forms: &[Form]) -> Test {
        let sites = Sites::at(self.rows, self.row);
        sites
            .property(self.b, |row| forms.contains(&row.form).into())
            .nonzero()
    }

    /// Runs `body` for requests of these forms, if there can be any.
    fn when(self, forms: &[Form], body: impl FnOnce()) {
        if self.rows.iter().any(|row| forms.contains(&row.form)) {
            self.b.when(self.is(forms), body);
        }
    }

    /// The value of the first case that has its form.
    fn by_form(
        self,
        cases: &[(&[Form], &dyn Fn() -> Operand)],
        otherwise: impl FnOnce() -> Operand,
    ) -> Operand {
        let (b, result) = (self.b, self.b.var(0));
        b.block(|found| {
            for (forms, value) in cases {
                self.when(forms, || {
                    b.assign(result, value());
                    b.goto(found);
                });
            }
            b.assign(result, otherwise());
        });
        b.read(result)
    }

    fn argument(self, structure: &str, member: &str) -> Operand {
        self.b
            .field(self.b.pointer(self.handle(), structure), member)
    }

    pub fn flag(self, mask: impl Into<Operand>) -> Operand {
        self.b.and(self.b.field(self.at, "flags"), mask)
    }

    fn repeats(self) -> Test {
        self.flag(self.b.flag_bit("REQ_F_APOLL_MULTISHOT_BIT"))
            .nonzero()
    }

    /// The thread that submitted it; or the process, if the kernel's own thread did that for it.
    pub fn task(self) -> Pointer {
        let b = self.b;
        let member = if b.kernel.has("io_kiocb", "task") {
            "task"
        } else {
            "tctx->task"
        };
        let task = b.follow(self.at, member);
        let address = b.select(
            b.has_user_code(task),
            b.address(task),
            b.field(task, "group_leader"),
        );
        b.pointer(address, "task_struct")
    }

    /// The reference to a descriptor, or to a slot among the ring's own files.
    fn file_at(self, number: Operand, is_fixed: Operand) -> Operand {
        let b = self.b;
        let arguments = [
            b.field(self.at, "ctx"),
            b.address(self.task()),
            number,
            is_fixed,
        ];
        b.routine("uring_file", arguments, |[ring, task, number, is_fixed]| {
            let task = b.pointer(task, "task_struct");
            b.when(is_fixed.zero(), || b.ret(b.descriptor_ref(task, number)));
            let ring = b.pointer(ring, "io_ring_ctx");
            let has_nodes = b.kernel.has("io_file_table", "data");
            let [count, slots] = match has_nodes {
                true => ["file_table.data.nr", "file_table.data.nodes"],
                false => ["nr_user_files", "file_table.files"],
            };
            b.return_if(!number.below(b.field(ring, count)), NoPath::None);
            let slot = b.peek(b.add(b.field(ring, slots), b.shl(number, 3)), 0, Width::W64);
            // An earlier link of its chain may have yet to fill the slot.
            b.return_if(slot.zero(), NoPath::Unknown);
            let tagged = match has_nodes {
                true => b.field(b.pointer(slot, "io_rsrc_node"), "file_ptr"),
                false => slot,
            };
            b.file_ref(b.and(tagged, -8), Tag::Open)
        })
    }

    /// Its descriptor or slot, and whether it is a slot. They can be read only at the start.
    fn target(self) -> [Operand; 2] {
        let (b, slot) = (self.b, || self.argument("io_close", "file_slot"));
        let closed = || {
            b.select(
                slot().zero(),
                self.argument("io_close", "fd"),
                b.sub(slot(), 1),
            )
        };
        [
            self.by_form(
                &[(&[Form::Close], &closed), (&BY_NAME, &|| UNKNOWN)],
                || b.field(self.at, "cqe.fd"),
            ),
            self.by_form(&[(&[Form::Close], &slot)], || self.flag(FIXED_FILE)),
        ]
    }

    fn source(self) -> [Operand; 2] {
        let flags = self.argument("io_splice", "flags");
        [
            self.argument("io_splice", "splice_fd_in"),
            self.b.and(flags, SPLICE_FROM_FIXED),
        ]
    }

    fn word_size(self) -> Operand {
        self.b.lshr(8, self.b.is_in_compat_syscall(self.task()))
    }

    fn bytes_asked(self) -> Operand {
        let b = self.b;
        let rw = |member| self.argument("io_rw", member);
        let compat = || b.is_in_compat_syscall(self.task());
        let of_message = || {
            // A `struct msghdr` has its vectors in its third word, and their number in its fourth.
            let (header, width) = (self.argument("io_sr_msg", "umsg"), self.word_size());
            let [vectors, count] =
                [2, 3].map(|n| b.user_word(b.add(header, b.mul(width, n)), width));
            b.vector_bytes(vectors, count, compat())
        };
        let cases: [(&[Form], &dyn Fn() -> Operand); 5] = [
            (&[Form::Buffer], &|| rw("len")),
            (&[Form::Vectors], &|| {
                b.vector_bytes(rw("addr"), rw("len"), compat())
            }),
            (&[Form::Socket], &|| self.argument("io_sr_msg", "len")),
            (&[Form::Message], &of_message),
            (&[Form::Splice], &|| self.argument("io_splice", "len")),
        ];
        self.by_form(&cases, || 0.into())
    }

    /// A fact of either end of its life. `half` is 1 for the write of a splice, and else 0.
    fn common_fact(self, fact: OpFact, half: Operand) -> Option<Operand> {
        let kind = || Sites::at(self.rows, self.row).property(self.b, |row| row.kind as u32);
        match fact {
            Kind => Some(self.b.add(kind(), half)),
            Way => Some(Route::Uring.into()),
            _ => None,
        }
    }

    pub fn fact_at_start(self, fact: OpFact, half: Operand) -> Option<Operand> {
        let b = self.b;
        let target = || {
            let source = || self.source();
            [0, 1].map(|n| {
                let of_splice = || b.select(half.zero(), source()[n], self.target()[n]);
                self.by_form(&[(&[Form::Splice], &of_splice)], || self.target()[n])
            })
        };
        Some(match fact {
            File => {
                let open = || {
                    let [number, is_fixed] = target();
                    self.file_at(number, is_fixed)
                };
                self.by_form(&[(&BY_NAME, &|| NoPath::Unknown.into())], open)
            }
            ByName => b.truth(self.is(&BY_NAME)),
            Descriptor => target()[0],
            Offset => self.offset_given(half),
            Bytes => self.bytes_asked(),
            _ => return self.common_fact(fact, half),
        })
    }

    /// -1 stands for the file's own position. The kernel advances the others as it goes.
    fn offset_given(self, half: Operand) -> Operand {
        let b = self.b;
        let splice = |member| self.argument("io_splice", member);
        let length = || match b.kernel.has("io_ftrunc", "len") {
            true => self.argument("io_ftrunc", "len"),
            false => UNKNOWN,
        };
        let cases: [(&[Form], &dyn Fn() -> Operand); 3] = [
            (&[Form::Buffer, Form::Vectors], &|| {
                self.argument("io_rw", "kiocb.ki_pos")
            }),
            (&[Form::Splice], &|| {
                b.select(half.zero(), splice("off_in"), splice("off_out"))
            }),
            (&[Form::Truncate], &length),
        ];
        self.by_form(&cases, || UNKNOWN)
    }

    pub fn save_names(self) {
        let b = self.b;
        for (form, structure, paths) in PATHS {
            self.when(&[form], || {
                for (which, [path, _]) in paths.iter().enumerate() {
                    let name = b.peek(self.handle(), b.offset_of(structure, path), Width::W64);
                    let text = b.field(b.pointer(name, "filename"), "name");
                    self.ops.save_name(self.handle(), which, |to, size| {
                        b.read_kernel_string(to, size, text);
                    });
                }
            });
        }
        self.when(&[Form::Close], || {
            let [number, is_fixed] = self.target();
            self.ops
                .save_path(self.handle(), self.file_at(number, is_fixed));
        });
    }

    pub fn forget_names(self) {
        let named = [
            Form::Open,
            Form::Close,
            Form::Rename,
            Form::Remove,
            Form::Stat,
        ];
        self.when(&named, || self.ops.forget_name(self.handle(), 0));
        self.when(&[Form::Rename], || self.ops.forget_name(self.handle(), 1));
    }

    fn name(self, which: usize, to: (Operand, u32)) -> Operand {
        let (b, result) = (self.b, self.b.var(NoPath::None));
        let saved = |folder| {
            b.assign(
                result,
                self.ops.saved_name(self.handle(), which, to, folder),
            )
        };
        for (form, structure, paths) in PATHS {
            if let Some([_, folder]) = paths.get(which) {
                self.when(&[form], || {
                    saved(names::folder(
                        b,
                        self.task(),
                        self.argument(structure, folder),
                    ))
                });
            }
        }
        if which == 0 {
            self.when(&[Form::Close], || saved(NoPath::None.into()));
        }
        b.read(result)
    }

    /// Completes its operation, or both of a splice. `fact` gets which of those it is.
    pub fn complete(
        self,
        context: Operand,
        fact: impl Fn(Self, OpFact, Operand) -> Option<Operand>,
    ) {
        let b = self.b;
        let is_peek = || b.and(self.argument("io_sr_msg", "msg_flags"), facts::MSG_PEEK);
        let is_peek = self.by_form(&[(&[Form::Socket, Form::Message], &is_peek)], || 0.into());
        let step = |request: Self, kinds: &[Probe], half: u8| {
            let facts = |which| fact(request, which, half.into());
            let names = |which, to, size| request.name(which, (to, size));
            let op = Operation {
                facts: &facts,
                names: Some(&names),
                task: Some(self.task()),
            };
            self.ops.complete(kinds, context, op);
        };
        b.when(is_peek.zero(), || {
            step(
                self,
                &Vec::from_iter(self.rows.iter().map(|row| row.kind)),
                0,
            );
            // Knowing its form spares the code for all the others.
            let rows = &[Opcode {
                kind: Probe::Read,
                form: Form::Splice,
            }];
            self.when(&[Form::Splice], || {
                step(Self { rows, ..self }, &[Probe::Write], 1)
            });
        });
    }

    /// `entry` is 0 if its start was not seen.
    pub fn fact_at_end(
        self,
        fact: OpFact,
        half: Operand,
        [entry, result]: [Operand; 2],
    ) -> Option<Operand> {
        let (b, pending) = (self.b, &self.ops.pending);
        let own = |fact| {
            self.fact_at_end(fact, half, [entry, result])
                .unwrap_or(0.into())
        };
        let saved = |fact, otherwise: Operand| {
            b.choose(
                entry.nonzero(),
                || pending.saved(entry, fact).unwrap_or(otherwise),
                otherwise,
            )
        };
        let slot = || self.argument("io_open", "file_slot");
        let is_source = || {
            b.select(self.is(&[Form::Splice]), b.xor(half, 1), 0)
                .nonzero()
        };
        Some(match fact {
            File => {
                let opened = || {
                    b.choose(
                        !result.less(0),
                        || self.file_at(own(Descriptor), slot()),
                        NoPath::Unknown,
                    )
                };
                let held = || {
                    let file = b.field(self.at, "file");
                    let [number, is_fixed] = self.source();
                    // One that is cancelled before it starts never gets its file.
                    let unstarted = || saved(File, NoPath::Unknown.into());
                    let file = b.choose(file.zero(), unstarted, b.file_ref(file, Tag::Open));
                    b.choose(is_source(), || self.file_at(number, is_fixed), file)
                };
                let cases: [(&[Form], &dyn Fn() -> Operand); 3] = [
                    (&[Form::Open], &opened),
                    (&[Form::Close], &|| saved(File, NoPath::Unknown.into())),
                    (&[Form::Rename, Form::Remove, Form::Stat], &|| {
                        NoPath::Unknown.into()
                    }),
                ];
                self.by_form(&cases, held)
            }
            ByName => {
                let named =
                    b.truth(self.is(&[Form::Close, Form::Rename, Form::Remove, Form::Stat]));
                self.by_form(
                    &[(&[Form::Open], &|| b.truth(b.has_no_path(own(File))))],
                    || named,
                )
            }
            Descriptor => {
                let opened = || {
                    let is_chosen = b.sub(slot(), 1).below(ANY_SLOT - 1);
                    b.select(
                        result.less(0),
                        UNKNOWN,
                        b.select(is_chosen, b.sub(slot(), 1), result),
                    )
                };
                let other =
                    || b.choose(is_source(), || self.source()[0], saved(Descriptor, UNKNOWN));
                self.by_form(&[(&[Form::Open], &opened)], other)
            }
            Offset => {
                let (file, bytes) = (own(File), own(Bytes));
                let placed = [Form::Buffer, Form::Vectors, Form::Splice, Form::Truncate];
                let of_splice = || {
                    let end = self.offset_given(half);
                    let current = || facts::before_position(b, file, bytes);
                    b.choose(end.is(UNKNOWN), current, b.sub(end, bytes))
                };
                let of_file = || {
                    let given = saved(Offset, UNKNOWN);
                    let advanced = b.sub(self.argument("io_rw", "kiocb.ki_pos"), bytes);
                    b.select(given.is(UNKNOWN), advanced, given)
                };
                let cases: [(&[Form], &dyn Fn() -> Operand); 2] = [
                    (&[Form::Splice], &of_splice),
                    (&[Form::Buffer, Form::Vectors], &of_file),
                ];
                let offset = self.by_form(&cases, || self.offset_given(half));
                let is_known = b.and(
                    b.truth(facts::has_position(b, file)),
                    b.truth(!offset.less(0)),
                );
                b.select(
                    b.select(self.is(&placed), is_known, 0).nonzero(),
                    offset,
                    UNKNOWN,
                )
            }
            Bytes => self.bytes_moved(result),
            Error => errno::of_result(b, result),
            Start => b.select(self.repeats(), 0, saved(Start, 0.into())),
            DiskStart | DiskEnd => saved(fact, 0.into()),
            Stored if self.rows.iter().any(|row| row.form == Form::Close) => {
                let other = || {
                    let facts = |fact| {
                        (fact != Stored).then(|| self.fact_at_end(fact, half, [entry, result]))?
                    };
                    self.ops.fact(Operation::new(&facts), Stored)
                };
                self.by_form(&[(&[Form::Close], &|| saved(Stored, 0.into()))], other)
            }
            _ => return self.common_fact(fact, half),
        })
    }

    fn bytes_moved(self, result: Operand) -> Operand {
        let (b, bytes) = (self.b, facts::bytes_of(self.b, result));
        // A message that is one of many comes after a header, and room for its address and controls.
        let of_message = || {
            let kept = b.pointer(b.field(self.at, "async_data"), "io_async_msghdr");
            let room = b.add(b.field(kept, "namelen"), b.field(kept, "controllen"));
            let payload = facts::bytes_of(b, b.sub(bytes, b.add(room, MESSAGE_HEADER)));
            // Linux 6.1 keeps no sizes until the request has to wait. The header has the length.
            let in_header = || {
                let length = b.user_word(b.add(self.argument("io_sr_msg", "buf"), 8), 4.into());
                b.select(length.below(payload), length, payload)
            };
            let has_sizes = self.flag(b.flag_bit("REQ_F_ASYNC_DATA_BIT"));
            b.choose(
                self.repeats(),
                || b.choose(has_sizes.zero(), in_header, payload),
                bytes,
            )
        };
        let cases: [(&[Form], &dyn Fn() -> Operand); 2] = [
            (
                &[Form::Buffer, Form::Vectors, Form::Socket, Form::Splice],
                &|| bytes,
            ),
            (&[Form::Message], &of_message),
        ];
        self.by_form(&cases, || 0.into())
    }
}
