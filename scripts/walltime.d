/*
 * Divides each thread's wall time into running on a CPU, waiting for one
 * (runnable) and blocked, and shows the top stacks of each, the largest of the
 * three first. Start here when something is slow and you do not know why.
 *
 * The times are measured at every context switch. Only the stacks of running
 * time are sampled. A thread has its line when it exits or the trace ends.
 * Freeing its memory and files after it exits is in the stacks, but not in its line.
 */
#pragma tool summary "Wall time of each thread: running, runnable or blocked, and where"
#pragma tool group "Scheduler"
#pragma tool column wall_ns "From the thread's birth or the start of the trace, to its exit or the end"
#pragma tool column running_ns "On a CPU. If most, go on with profile"
#pragma tool column runnable_ns "Waiting for a CPU. If most, go on with runqslower"
#pragma tool column blocked_ns "Asleep until woken. If most, go on with offcputime"
#pragma tool column mostly "The largest of the three"
#pragma tool column end "Whether the thread exited, or was unfinished when the trace ended"
#pragma tool example "tracer walltime -- ./slow-program" "Where a command's time goes"
#pragma tool example "tracer walltime -p 1234 --duration 10s" "The same for a running process"
#pragma tool example "tracer walltime --format svg -o wall.svg -- make" "All three in one flame graph"

/* There is only one record for each thread. */
#pragma D option bufsize=4m

inline nsec_t sample_period = 1000000000 / 997;

self nsec_t running;
self nsec_t runnable;
self nsec_t blocked;
self stack_t kernel;
self ustack_t user;

profile-997
/curthread->pid != 0 && selected/
{
	this->user = ustack();
	this->kernel = stack();
	@running_ns[comm: procname, user: this->user, kernel: this->kernel] = sum(sample_period);
	@samples[comm: procname, user: this->user, kernel: this->kernel] = count();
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
	@runnable_ns[comm: procname, user: self->user, kernel: self->kernel] = sum(args[0]);
	@waits[comm: procname, user: self->user, kernel: self->kernel] = count();
}

sched:::slept
/selected/
{
	self->blocked += args[0];
	@blocked_ns[comm: procname, user: self->user, kernel: self->kernel] = sum(args[0]);
	@sleeps[comm: procname, user: self->user, kernel: self->kernel] = count();
	if (args[1] & SPELL_UNFINISHED) {
		@unfinished_ns[comm: procname, user: self->user, kernel: self->kernel] = sum(args[0]);
	}
}

/* A thread can gain or lose the name that --comm asks for, so its wall time is that of its spells. */
sched:::thread-end
/self->running || self->runnable || self->blocked/
{
	row(tid, comm: execname, wall_ns: self->running + self->runnable + self->blocked,
	    running_ns: self->running, runnable_ns: self->runnable, blocked_ns: self->blocked,
	    mostly: self->blocked > self->running && self->blocked > self->runnable ? "blocked" :
	    self->runnable > self->running ? "runnable" : "running",
	    end: args[1] & SPELL_UNFINISHED ? "unfinished" : "exited");
}

END
{
	table(@running_ns, @samples);
	table(@runnable_ns, @waits);
	table(@blocked_ns, @sleeps, @unfinished_ns);
}
