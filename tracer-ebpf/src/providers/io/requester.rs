//! The thread that a kernel worker submits a bio for, where the request leads back to it. No
//! pointer here is typed, so each is checked by what it points to.

use super::file::{btrfs_private, direct_request};
use super::throttle;
use crate::build::Builder;
use crate::ir::{Operand, Width};
use crate::read::access::Pointer;

/// The address of its task; or 0 if the worker acts for itself; or -1 if it acts for one unknown.
pub fn of(b: &Builder, bio: Pointer) -> Operand {
    b.stable_routine("requester", [b.address(bio)], |[bio]| {
        let bio = b.pointer(bio, "bio");
        let consider = |address: Operand| {
            b.block(|other| {
                let task = b.pointer(address, "task_struct");
                b.goto_if(!address.less(0), other);
                let numbers = b.address(b.inside(b.follow(task, "thread_pid"), "numbers"));
                let number = b.field(b.pointer(numbers, "upid"), "nr");
                b.goto_if(number.differs(b.field(task, "pid")), other);
                b.goto_if(b.field(task, "pid").zero(), other);
                b.goto_if(
                    b.field(task, "group_leader->pid")
                        .differs(b.field(task, "tgid")),
                    other,
                );
                b.return_if(b.has_user_code(task), address);
            });
        };
        let private = b.field(bio, "bi_private");
        for direct in [Some(private), btrfs_private(b, bio)].into_iter().flatten() {
            consider(b.field(b.pointer(direct, "iomap_dio"), "submit.waiter"));
        }
        // A block device's own `blkdev_dio` starts with its waiter, or with its `kiocb`.
        let first = b.peek(private, 0, Width::W64);
        consider(first);
        // `submit_bio_wait` sleeps on a completion.
        let sleeper = b.field(b.pointer(private, "completion"), "wait.task_list.next");
        consider(b.field(b.container(sleeper, "swait_queue", "task_list"), "task"));
        // io_uring's request starts with its `kiocb`.
        let of_ring = |request| match () {
            () if b.kernel.has("io_kiocb", "task") => {
                consider(b.field(b.pointer(request, "io_kiocb"), "task"))
            }
            () if b.kernel.has("io_kiocb", "tctx") => {
                consider(b.field(b.pointer(request, "io_kiocb"), "tctx->task"))
            }
            () => {}
        };
        of_ring(first);
        b.block(|indirect| of_ring(b.address(direct_request(b, bio, indirect))));
        b.sub(0, throttle::is_releasing(b))
    })
}
