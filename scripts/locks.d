/*
 * Shows each lock that threads had to wait for, and who made them wait. It
 * covers locks on a futex, locks on files, and the kernel's own. It puts no probe
 * in the process, so a lock that is never contended costs nothing.
 *
 * Whoever wakes a waiter has just released the lock. It is blamed for all the
 * waiting on that lock since the wake-up before, and its stack is that of the
 * release. Threads that wait for work, as on a condition variable, are left out.
 *
 * A lock is named by its variable or its file, or else by its address. Where
 * each waiter has a futex of its own, as in Java and PostgreSQL, it is named by
 * the function that waits.
 */
#pragma tool summary "Show contended locks, and who held them"
#pragma tool group "Scheduler"
#pragma tool flag spins "Also show the time spent spinning for the kernel's locks"
#pragma tool column wait_ns "The time that all threads together waited"
#pragma tool column longest_ns "The longest single wait"
#pragma tool column holder "The thread that released the lock"
#pragma tool example "tracer locks -p 1234 --duration 10s" "The locks of one process"
#pragma tool example "tracer locks --format svg -o locks.svg -- ./server" "The holders, as a flame graph"

#pragma D option report=locks

/* Keyed by thread: whether it passes the filters. */
int watched[uintptr_t];
self int watched;
self int waiting;

sched:::thread-begin
{
	row(thread: tid, comm: execname);
}

sched:::thread-begin,
sched:::sleep
/!self->watched && selected/
{
	self->watched = 1;
	watched[(uintptr_t)curthread] = 1;
}

sched:::thread-begin,
sched:::sleep
/selected && curwait->w_space/
{
	self->waiting = 1;
	row(blocked: tid, pid, comm: execname, time_ns: timestamp, cause: curwait->w_cause, kernel: stack(), user: ustack(),
	    space: curwait->w_space, address: curwait->w_address,
	    variable: curwait->w_space < LOCK_FILE ? curwait->w_variable : 0,
	    file: curwait->w_space == LOCK_FILE ? curwait->w_file : "");
}

sched:::wakeup
/!args[2] && curwait->w_space && watched[arg0]/
{
	row(waking: args[0]->pr_lwpid, tid, comm: execname, user: selected ? ustack() : 0,
	    kernel: curwait->w_space == LOCK_KERNEL || !selected ? stack() : 0);
}

sched:::slept
/self->waiting/
{
	self->waiting = 0;
	row(slept: tid, time_ns: timestamp, partial: args[1], waker: curwait->w_waker,
	    owner: args[1] & SPELL_UNFINISHED ? curwait->w_owner : 0);
}

sched:::thread-end
/!(args[1] & SPELL_UNFINISHED)/
{
	row(exited: tid);
}

sched:::thread-end
/self->watched/
{
	watched[(uintptr_t)curthread] = 0;
}

#pragma D if $spins
lockstat:::spin-spin,
lockstat:::rw-spin,
lockstat:::adaptive-spin
/selected/
{
	@spin_ns[kind: probename, kernel: stack(6)] = sum(args[1]);
	@spins[kind: probename, kernel: stack(6)] = count();
}

END
{
	table(@spin_ns, @spins);
}
#pragma D endif
