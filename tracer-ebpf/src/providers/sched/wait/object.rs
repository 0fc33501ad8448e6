//! What a sleep is about: a file, a device, a socket or a lock.

use super::cause::{Call, Cause};
use super::interrupt::Source;
use super::notes::Note;
use super::sleep::{Known, Sleep};
use super::{WaitFact, word};
use crate::build::Builder;
use crate::ir::Operand;
use crate::read::file::Tag;
use crate::read::vma;

const FILE_TYPE: u32 = 0o170_000;
const SOCKET: u32 = 0o140_000;
const BLOCK_DEVICE: u32 = 0o060_000;
const FUTEX_PRIVATE: u32 = 128;

const DIRTY_LIMIT: [i64; 2] = [word("dirty li"), word("mit")];

/// Where the address of a lock or a futex is. `sched.d` has the same numbers.
enum Space {
    Process = 1,
    Shared,
    /// It is that of the file's inode.
    File,
    Kernel,
}

/// Why it waits for memory, or 0.
pub fn shortage(b: &Builder, sleep: Sleep) -> Operand {
    sleep.routine(b, "wait_shortage", |sleep| {
        let task = sleep.task(b);
        b.return_if(sleep.state(b).zero(), 0);
        b.return_if(sleep.is_at_dirty_limit(b).nonzero(), DIRTY_LIMIT[0]);
        b.return_if(b.field(task, "reclaim_state").nonzero(), word("reclaim"));
        b.when(sleep.is_in_no_call(b).nonzero(), || {
            let from_disk = b.field(task, "in_iowait");
            let is_swap = b.and(from_disk, b.truth(open_file(b, sleep).zero()));
            b.ret(b.select(is_swap.nonzero(), word("swap"), word("fault")));
        });
        // The kernel keeps this flag only if it measures pressure.
        if b.kernel.has("task_struct", "in_memstall") {
            let is_stalled = b.and(
                b.field(task, "in_memstall"),
                b.truth(b.field(task, "in_iowait").zero()),
            );
            b.return_if(is_stalled.nonzero(), word("reclaim"));
        }
        0.into()
    })
}

pub fn end_of_shortage(b: &Builder, sleep: Sleep) -> Operand {
    b.select(
        sleep.fact(b, WaitFact::Shortage).is(DIRTY_LIMIT[0]),
        DIRTY_LIMIT[1],
        0,
    )
}

/// 1 if its cause is one of these, else 0.
fn is_for(b: &Builder, sleep: Sleep, causes: &[Cause]) -> Operand {
    let cause = sleep.fact(b, WaitFact::Reason);
    causes
        .iter()
        .fold(0.into(), |any, it| b.or(any, b.truth(cause.is(it.word()))))
}

fn faulted_file(b: &Builder, sleep: Sleep) -> Operand {
    let mapping = vma::find(
        b,
        b.field(sleep.task(b), "mm"),
        sleep.notes(b).get(b, Note::Fault),
    );
    b.field(b.pointer(mapping, "vm_area_struct"), "vm_file")
}

pub fn open_file(b: &Builder, sleep: Sleep) -> Operand {
    sleep.known(b, Known::OpenFile)
}

pub fn find_file(b: &Builder, sleep: Sleep) -> Operand {
    sleep.routine(b, "wait_open_file", |sleep| {
        b.return_if(sleep.state(b).zero(), 0);
        b.when(sleep.is_in_no_call(b).nonzero(), || {
            b.ret(faulted_file(b, sleep))
        });
        let call = sleep.call(b);
        let of_argument = |index| {
            let file = b.descriptor_ref(sleep.task(b), b.low_u32(sleep.argument(b, index)));
            b.address(b.untagged(file, "file"))
        };
        for one in [Call::Descriptor, Call::Flock, Call::Fcntl] {
            b.when(call.is(one as u32), || b.ret(of_argument(0)));
        }
        b.return_if(call.differs(Call::Transfer as u32), 0);
        // `sendfile` reads its second descriptor, and `splice` its first.
        b.return_if(b.field(sleep.task(b), "in_iowait").nonzero(), {
            let first = of_argument(0);
            let is_socket = file_type(b, first).is(SOCKET);
            b.select(is_socket, of_argument(1), first)
        });
        of_argument(0)
    })
}

fn file_type(b: &Builder, file: Operand) -> Operand {
    b.and(
        b.field(b.pointer(file, "file"), "f_inode->i_mode"),
        FILE_TYPE,
    )
}

pub fn file(b: &Builder, sleep: Sleep) -> Operand {
    let file = open_file(b, sleep);
    let is_looking_up = b.truth(b.field(sleep.task(b), "nameidata").nonzero());
    let file = b.select(file.zero(), is_looking_up, b.file_ref(file, Tag::Open));
    b.mul(
        file,
        is_for(
            b,
            sleep,
            &[
                Cause::Disk,
                Cause::Pipe,
                Cause::Memory,
                Cause::Lock,
                Cause::Other,
            ],
        ),
    )
}

/// The address of the `sock` that its system call is on, or 0.
pub fn own_socket(b: &Builder, sleep: Sleep) -> Operand {
    let file = open_file(b, sleep);
    let socket = || {
        let socket = b.field(b.pointer(file, "file"), "private_data");
        b.field(b.pointer(socket, "socket"), "sk")
    };
    b.choose(file_type(b, file).is(SOCKET), socket, 0)
}

/// That, or else the socket whose data woke it.
pub fn socket(b: &Builder, sleep: Sleep) -> Operand {
    let source = sleep.fact(b, WaitFact::EndedBy);
    let [remote, local] = [Source::Network, Source::Packet].map(|it| b.truth(source.is(it.word())));
    let own = own_socket(b, sleep);
    let waking = b.mul(
        sleep.notes(b).get(b, Note::SourceObject),
        b.or(remote, local),
    );
    b.mul(
        b.select(own.nonzero(), own, waking),
        is_for(b, sleep, &[Cause::Network]),
    )
}

/// The address of the file's `block_device`; or else of the one that woke the thread, or that it
/// last used.
pub fn device(b: &Builder, sleep: Sleep) -> Operand {
    let source = sleep.fact(b, WaitFact::EndedBy);
    let (file, device) = (open_file(b, sleep), b.var(0));
    b.block(|known| {
        b.block(|itself| {
            b.goto_if(file_type(b, file).is(BLOCK_DEVICE), itself);
            b.assign(
                device,
                b.field(b.pointer(file, "file"), "f_inode->i_sb->s_bdev"),
            );
            b.goto_if(b.read(device).nonzero(), known);
        });
        b.goto_if(b.field(sleep.task(b), "in_iowait").zero(), known);
        b.assign(device, sleep.notes(b).get(b, Note::Device));
    });
    let waking = b.mul(
        sleep.notes(b).get(b, Note::SourceObject),
        b.truth(source.is(Source::Disk.word())),
    );
    let device = b.select(b.read(device).nonzero(), b.read(device), waking);
    b.mul(device, is_for(b, sleep, &[Cause::Disk, Cause::Memory]))
}

/// A [`Space`], or 0 if it waits for neither a lock nor a futex.
pub fn space(b: &Builder, sleep: Sleep) -> Operand {
    sleep.routine(b, "wait_space", |sleep| {
        b.return_if(sleep.state(b).zero(), 0);
        b.return_if(
            sleep.notes(b).get(b, Note::Lock).nonzero(),
            Space::Kernel as u32,
        );
        b.return_if(sleep.is_locking_file(b).nonzero(), Space::File as u32);
        b.return_if(!sleep.is_in(b, Call::Futex), 0);
        b.return_if(sleep.fact(b, WaitFact::Shortage).nonzero(), 0);
        let is_private = b.and(sleep.argument(b, 1), FUTEX_PRIVATE).nonzero();
        b.select(is_private, Space::Process as u32, Space::Shared as u32)
    })
}

pub fn address(b: &Builder, sleep: Sleep) -> Operand {
    sleep.routine(b, "wait_address", |sleep| {
        let space = sleep.fact(b, WaitFact::Space);
        b.return_if(space.zero(), 0);
        b.return_if(
            space.is(Space::Kernel as u32),
            sleep.notes(b).get(b, Note::Lock),
        );
        b.return_if(space.differs(Space::File as u32), sleep.argument(b, 0));
        b.field(b.pointer(open_file(b, sleep), "file"), "f_inode")
    })
}
