/*
 * Prints a line each time a thread leaves a CPU: how long it had slept, how
 * long it then waited for the CPU, and how long it ran. It is like `perf sched
 * timehist`, but needs no recording first.
 *
 * Time before tracing started is not included in these lengths. A thread that
 * is on a CPU when tracing stops gets a last line then, and the others are
 * listed as unfinished.
 */
#pragma tool summary "Show each context switch, with sleep, delay and run time"
#pragma tool group "Scheduler"
#pragma tool column time_ns "When the thread left the CPU"
#pragma tool column blocked_ns "How long it slept before it ran"
#pragma tool column runnable_ns "The scheduling delay: from becoming runnable to running"
#pragma tool column running_ns "How long it ran"
#pragma tool column state "Why it left: R preempted, S sleeping, D in uninterruptible sleep, I idle, T stopped, X exiting"
#pragma tool example "tracer timehist -- sleep 0.1" "A command's switches"
#pragma tool example "tracer timehist --duration 1s --format csv -o switches.csv" "Every switch on the machine"

self nsec_t blocked;
self nsec_t runnable;

sched:::slept
/selected/
{
	self->blocked = args[0];
}

sched:::waited
/selected/
{
	self->runnable = args[0];
}

sched:::ran
/selected/
{
	row(time_ns: timestamp, cpu: curthread->thread_info.cpu, tid, comm: execname,
	    blocked_ns: self->blocked, runnable_ns: self->runnable, running_ns: args[0],
	    state: threadstate);
	self->blocked = 0;
	self->runnable = 0;
}

sched:::unfinished
/!args[2] && selected/
{
	unfinished(args[1] & SPELL_EARLIER ? 0 : timestamp - args[0], tid, comm: execname,
	    state: threadstate);
}
