//! Who holds a lock, where the lock records that.

use super::cause::{Call, FUTEX_WAIT, FUTEX_WAITERS};
use super::notes::Note;
use super::object;
use super::sleep::Sleep;
use crate::build::{Builder, Label, Loop};
use crate::ir::{Operand, Width, helpers};
use crate::lower::Generator;
use crate::read::access::Pointer;
use crate::read::task::Own;

const FUTEX_OWNER: u32 = 0x3fff_ffff;
/// glibc's mutex starts with these 32-bit words: the futex, a count, its owner, its users, its kind.
const MUTEX_SIZE: u32 = 24;
const OWNER: u32 = 8;
const USERS: u32 = 12;
const KIND: u32 = 16;
/// The bits of the kind that are 0 in every mutex that waits in this way.
const UNUSED_KINDS: u32 = !0x383;
const CONTENDED: u32 = 2;
const MOST_THREADS: u32 = 1 << 16;
const MOST_LOCKS: u32 = 256;

/// The ID of the thread or, for a file, of the process; or 0. `task` is the sleeper.
pub fn of(generator: &Generator, task: Pointer, sleep: Sleep) -> Operand {
    let (b, owner) = (generator.b, generator.b.var(0));
    b.block(|done| {
        b.goto_if(sleep.notes(b).get(b, Note::Lock).nonzero(), done);
        b.when(sleep.is_locking_file(b).nonzero(), || {
            b.assign(owner, of_file(b, sleep));
            b.goto(done);
        });
        b.goto_if(!sleep.is_in(b, Call::Futex), done);
        let (mutex, value) = (b.scratch(MUTEX_SIZE), b.low_u32(sleep.argument(b, 2)));
        let read = |size| read(generator, task, [mutex, sleep.argument(b, 0)], size, done);
        let word = |offset| b.load(mutex, offset, Width::W32);
        let number = b.var(0);
        b.either(
            b.or(sleep.inherits_priority(b), b.and(value, FUTEX_WAITERS))
                .nonzero(),
            || {
                read(4);
                b.assign(number, b.and(word(0), FUTEX_OWNER));
            },
            || {
                b.goto_if(sleep.futex_operation(b).differs(FUTEX_WAIT), done);
                b.goto_if(value.differs(CONTENDED), done);
                read(MUTEX_SIZE);
                b.goto_if(word(USERS).zero(), done);
                b.goto_if(b.and(word(KIND), UNUSED_KINDS).nonzero(), done);
                b.assign(number, word(OWNER));
            },
        );
        b.assign(owner, sibling(b, sleep.task(b), b.read(number)));
    });
    b.read(owner)
}

fn read(generator: &Generator, task: Pointer, [to, from]: [Operand; 2], size: u32, fails: Label) {
    let b = generator.b;
    let error = if generator.can_reach_memory(task) {
        b.unless_memory_is_free(task, fails);
        b.call(
            helpers::COPY_FROM_USER_TASK,
            &[to, size.into(), from, task.operand(), 0.into()],
        )
    } else {
        b.goto_if(
            b.field(task, "mm").differs(b.field(b.current_task(), "mm")),
            fails,
        );
        b.call(helpers::PROBE_READ_USER, &[to, size.into(), from])
    };
    b.goto_if(error.nonzero(), fails);
}

/// Our ID for the thread that the task knows by `number`. If that is in another process, or has
/// exited, we can tell only if the task numbers threads as we do.
fn sibling(b: &Builder, task: Pointer, number: Operand) -> Operand {
    b.routine("sibling", [b.address(task), number], |[task, number]| {
        let task = b.pointer(task, "task_struct");
        b.return_if(number.zero(), 0);
        b.return_if(number.above(1 << 22), 0);
        let level = b.field(task, "thread_pid->level");
        b.return_if(level.is(b.own(Own::PidLevel)), number);
        let found = b.cell(0);
        let threads = b.address(b.inside(b.follow(task, "signal"), "thread_head"));
        each_in_list(b, threads, MOST_THREADS, |link, turn| {
            let thread = b.container(link, "task_struct", "thread_node");
            let pid = b.follow(thread, "thread_pid");
            b.goto_if(
                b.field(b.pid_at_level(pid, level), "nr").differs(number),
                turn.next,
            );
            b.set(found, b.thread_id(thread));
            b.goto(turn.stop);
        });
        b.get(found)
    })
}

fn each_in_list(b: &Builder, head: Operand, most: u32, body: impl FnOnce(Operand, Loop)) {
    let next = |link| b.field(b.pointer(link, "list_head"), "next");
    let (head, place) = (b.cell(head), b.cell(next(head)));
    b.repeat(most, |turn| {
        let link = b.get(place);
        b.goto_if(link.zero(), turn.stop);
        b.goto_if(link.is(b.get(head)), turn.stop);
        b.set(place, next(link));
        body(link, turn);
    });
}

/// The process that took the lock which this one's request is queued on. A request can also be queued
/// behind another, so failing that we take the only lock that has any.
fn of_file(b: &Builder, sleep: Sleep) -> Operand {
    if !b.kernel.machine.root_pid_namespace {
        return 0.into();
    }
    sleep.routine(b, "file_lock_owner", |sleep| {
        let file = b.pointer(object::open_file(b, sleep), "file");
        let locks = b.follow(file, "f_inode->i_flctx");
        let [whole, ranges] = ["flc_flock", "flc_posix"].map(|it| b.address(b.inside(locks, it)));
        let (exact, any, count) = (b.cell(0), b.cell(0), b.cell(0));
        let own = b.cell(b.address(file));
        each_in_list(
            b,
            b.select(sleep.is_in(b, Call::Flock), whole, ranges),
            MOST_LOCKS,
            |link, turn| {
                let lock = b.container(link, "file_lock", "c.flc_list|fl_list");
                let queue = b.address(b.inside(lock, "c.flc_blocked_requests|fl_blocked_requests"));
                b.goto_if(
                    b.field(b.pointer(queue, "list_head"), "next").is(queue),
                    turn.next,
                );
                b.set(any, b.field(lock, "c.flc_pid|fl_pid"));
                b.set(count, b.add(b.get(count), 1));
                each_in_list(b, queue, MOST_LOCKS, |link, turn| {
                    let request =
                        b.container(link, "file_lock", "c.flc_blocked_member|fl_blocked_member");
                    b.goto_if(
                        b.field(request, "c.flc_file|fl_file").differs(b.get(own)),
                        turn.next,
                    );
                    b.set(exact, b.get(any));
                });
            },
        );
        let owner = b.select(b.get(count).is(1), b.get(any), b.get(exact));
        // A lock that belongs to an open file, and to no process, has -1.
        b.select(owner.less(0), 0, owner)
    })
}
