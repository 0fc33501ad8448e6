/*
 * Shows where threads block, and for how long, by user and kernel stack. Every
 * sleep is measured; nothing is sampled.
 *
 * A thread is blocked from when it leaves the CPU until it is woken. Time spent
 * waiting for a CPU, after a wake-up or after preemption, has other causes and
 * is listed separately.
 *
 * A sleep that began before tracing is counted from when tracing started. One
 * that is still going when tracing stops is counted up to then, and that time
 * is marked as unfinished.
 *
 * Each stack says what the thread waited for: a lock, a disk, the network and so
 * on. Waits for work or for other threads come after those, and threads that
 * slept throughout are only counted.
 *
 * With --waker, each stack is followed by the stack of the thread that ended
 * the sleep. Timers and devices wake threads from an interrupt, which is shown
 * as <interrupt>.
 */
#pragma tool summary "Show blocked time by stack"
#pragma tool group "Scheduler"
#pragma tool option min-latency duration 0 "Count only sleeps that lasted at least this long"
#pragma tool flag uninterruptible "Count only sleeps in state D, which are mostly for disks and kernel locks"
#pragma tool flag waker "Add the thread that ended each sleep, and its stacks"
#pragma tool column blocked_ns "From leaving the CPU to being woken"
#pragma tool column sleeps "The number of sleeps"
#pragma tool column unfinished_ns "Blocked time in sleeps that were still going when tracing stopped"
#pragma tool column idle_ns "Blocked time of threads that slept throughout, and not for a lock, a disk or memory"
#pragma tool column runnable_ns "Time spent waiting for a CPU"
#pragma tool example "tracer offcputime -p 1234 --duration 10s" "The top stacks of one process"
#pragma tool example "tracer offcputime --waker -- ./server" "Also show who ended each sleep"
#pragma tool example "tracer offcputime --format svg -o blocked.svg -- make" "A flame graph"

self int counted;
self stack_t kernel;
self ustack_t user;

/* These are keyed by the address of the thread that is woken. */
int watched[uintptr_t];
string waker[uintptr_t];
stack_t waker_kernel[uintptr_t];
ustack_t waker_user[uintptr_t];

inline uintptr_t this_thread = (uintptr_t)curthread;
inline int is_stuck = curwait->w_cause == "lock" || curwait->w_cause == "disk" || curwait->w_cause == "memory" ||
	curwait->w_cause == "stopped";

sched:::sleep,
sched:::thread-begin
/threadstate != "R" && (!$uninterruptible || threadstate == "D") && selected/
{
	self->counted = 1;
	self->kernel = stack();
	self->user = ustack();
	if ($waker) {
		watched[this_thread] = 1;
	}
}

sched:::wakeup
/$waker && watched[arg0]/
{
	if (args[2]) {
		waker[arg0] = "<interrupt>";
		waker_kernel[arg0] = 0;
		waker_user[arg0] = 0;
	} else {
		waker[arg0] = execname;
		waker_kernel[arg0] = stack();
		waker_user[arg0] = ustack();
	}
}

sched:::slept
/self->counted && args[0] >= $min_latency && !$waker/
{
	@blocked_ns[comm: procname, user: self->user, kernel: self->kernel, thread: execname,
	    waited_for: curwait->w_cause] = sum(args[0]);
	@sleeps[comm: procname, user: self->user, kernel: self->kernel, thread: execname,
	    waited_for: curwait->w_cause] = count();
	if (args[1] & SPELL_UNFINISHED) {
		@unfinished_ns[comm: procname, user: self->user, kernel: self->kernel, thread: execname,
		    waited_for: curwait->w_cause] = sum(args[0]);
	}
	if (args[1] == (SPELL_EARLIER | SPELL_UNFINISHED) && !is_stuck) {
		@idle_ns[comm: procname, user: self->user, kernel: self->kernel, thread: execname,
		    waited_for: curwait->w_cause] = sum(args[0]);
	}
}

sched:::slept
/$waker && self->counted && args[1] & SPELL_UNFINISHED/
{
	waker[this_thread] = "<unfinished>";
	waker_kernel[this_thread] = 0;
	waker_user[this_thread] = 0;
}

sched:::slept
/$waker && self->counted && args[0] >= $min_latency/
{
	@blocked_by_waker_ns[comm: procname, user: self->user, kernel: self->kernel, waker: waker[this_thread],
	    waker_user: waker_user[this_thread], waker_kernel: waker_kernel[this_thread], thread: execname,
	    waited_for: curwait->w_cause] = sum(args[0]);
	waker[this_thread] = 0;
	waker_kernel[this_thread] = 0;
	waker_user[this_thread] = 0;
}

sched:::slept
/self->counted && args[0] >= $min_latency && (curwait->w_cause == "disk" || curwait->w_cause == "network" || curwait->w_cause == "memory")/
{
	@held_up_ns[waited_for: curwait->w_cause, comm: procname, device: curwait->w_device,
	    detail: curwait->w_detail] = sum(args[0]);
}

sched:::slept
/self->counted/
{
	self->counted = 0;
}

sched:::thread-end
/$waker/
{
	watched[this_thread] = 0;
	waker[this_thread] = 0;
	waker_kernel[this_thread] = 0;
	waker_user[this_thread] = 0;
}

sched:::waited
/selected/
{
	@runnable_ns[comm: procname] = sum(args[0]);
	if (curwait->w_throttled) {
		@held_up_ns[waited_for: "quota", comm: procname, device: "", detail: curwait->w_cgroup] =
		    sum(curwait->w_throttled);
	}
}

/* At the end of tracing, the results include these sleeps. */
sched:::unfinished
/self->counted && args[0] >= $min_latency && !(args[1] & SPELL_UNFINISHED)/
{
	unfinished(args[1] & SPELL_EARLIER ? 0 : timestamp - args[0], comm: procname, state: threadstate);
}

END
{
	if ($waker) {
		table(@blocked_by_waker_ns);
	} else {
		table(@blocked_ns, @sleeps, @unfinished_ns, @idle_ns);
	}
	table(@held_up_ns);
	table(@runnable_ns);
}
