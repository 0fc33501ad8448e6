/*
 * Divides each thread's wall time into running on a CPU, waiting for one
 * (runnable) and blocked. It then shows the top stacks of each state, starting
 * with the state that held the threads up most. Waits for work or for other
 * threads do not count towards that, and threads that slept throughout are only
 * counted. To follow one thread's waits into the others, use `why`.
 *
 * The times are measured at every context switch. Only the stacks of running
 * time are sampled.
 *
 * A thread's line is printed when it exits, or when tracing stops. The time
 * taken to free its memory and files after it exits appears in the stacks, but
 * not in that line.
 */
#pragma tool summary "Divide each thread's time into running, runnable and blocked"
#pragma tool group "Scheduler"
#pragma tool column wall_ns "How long the thread existed while it was traced"
#pragma tool column running_ns "On a CPU. If this is the largest, try profile"
#pragma tool column runnable_ns "Waiting for a CPU. If this is the largest, try runqslower"
#pragma tool column blocked_ns "Asleep until woken. If this is the largest, try offcputime"
#pragma tool column mostly "The state that took the most time"
#pragma tool column end "Whether the thread exited, or was still alive (unfinished) when tracing stopped"
#pragma tool example "tracer walltime -- ./slow-program" "Where a command's time goes"
#pragma tool example "tracer walltime -p 1234 --duration 10s" "The same for a running process"
#pragma tool example "tracer walltime --format svg -o wall.svg -- make" "All three states in one flame graph"

/* A small buffer is enough, because there is only one record for each thread. */
#pragma D option bufsize=4m

inline nsec_t sample_period = 1000000000 / 997;

self nsec_t running;
self nsec_t runnable;
self nsec_t blocked;
self stack_t kernel;
self ustack_t user;
self int did_nothing;

inline int is_stuck = curwait->w_cause == "lock" || curwait->w_cause == "disk" || curwait->w_cause == "memory" ||
	curwait->w_cause == "stopped";

profile-997
/curthread->pid != 0 && selected/
{
	this->user = ustack();
	this->kernel = stack();
	@running_ns[comm: procname, user: this->user, kernel: this->kernel, thread: execname] = sum(sample_period);
	@samples[comm: procname, user: this->user, kernel: this->kernel, thread: execname] = count();
}

sched:::sleep,
sched:::preempt,
sched:::thread-begin
/selected/
{
	self->kernel = stack();
	self->user = ustack();
}

sched:::ran
/selected/
{
	self->running += args[0];
}

sched:::waited
/selected/
{
	self->runnable += args[0];
	@runnable_ns[comm: procname, user: self->user, kernel: self->kernel, thread: execname,
	    waited_for: curwait->w_cause] = sum(args[0]);
	@waits[comm: procname, user: self->user, kernel: self->kernel, thread: execname,
	    waited_for: curwait->w_cause] = count();
	if (curwait->w_throttled) {
		@held_up_ns[waited_for: "quota", comm: procname, device: "", detail: curwait->w_cgroup] =
		    sum(curwait->w_throttled);
	}
}

sched:::slept
/selected/
{
	self->blocked += args[0];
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
		self->did_nothing = 1;
	}
}

sched:::slept
/selected && (curwait->w_cause == "disk" || curwait->w_cause == "network" || curwait->w_cause == "memory")/
{
	@held_up_ns[waited_for: curwait->w_cause, comm: procname, device: curwait->w_device,
	    detail: curwait->w_detail] = sum(args[0]);
}

/*
 * A thread that is renamed may match --comm for only part of its life. So its wall time is the sum
 * of the periods counted above, and not the whole time for which it was traced.
 */
sched:::thread-end
/self->running || self->runnable || self->blocked/
{
	row(tid, comm: execname, wall_ns: self->running + self->runnable + self->blocked,
	    running_ns: self->running, runnable_ns: self->runnable, blocked_ns: self->blocked,
	    mostly: self->blocked > self->running && self->blocked > self->runnable ? "blocked" :
	    self->runnable > self->running ? "runnable" : "running",
	    end: args[1] & SPELL_UNFINISHED ? "unfinished" : "exited", did_nothing: self->did_nothing);
}

/* At the end of tracing, the results include these periods. */
sched:::unfinished
/selected && !(args[1] & SPELL_UNFINISHED)/
{
	unfinished(args[1] & SPELL_EARLIER ? 0 : timestamp - args[0], comm: procname,
	    state: args[2] ? "running" : threadstate == "R" ? "runnable" : "blocked");
}

END
{
	table(@running_ns, @samples);
	table(@runnable_ns, @waits);
	table(@blocked_ns, @sleeps, @unfinished_ns, @idle_ns);
	table(@held_up_ns);
}
