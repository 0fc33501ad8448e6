/*
 * Prints each long wait for a CPU as it ends, with the thread that had the CPU
 * just before. A wait that is still in progress when tracing stops is printed
 * then, with <unfinished> in place of that thread.
 */
#pragma tool summary "Show each long wait for a CPU"
#pragma tool group "Scheduler"
#pragma tool option min-latency duration 10ms "Show only waits that lasted at least this long"
#pragma tool column time_ns "When the wait ended"
#pragma tool column runnable_ns "From becoming runnable to running"
#pragma tool column previous_comm "The thread that had the CPU just before"
#pragma tool column cause "throttled if its cgroup's CPU quota had run out for most of the wait; otherwise the CPU was busy"
#pragma tool column throttled_ns "How much of the wait was for that quota"
#pragma tool example "tracer runqslower" "Waits of 10 ms or more"
#pragma tool example "tracer runqslower --min-latency 500us -p 1234" "Shorter ones, in one process"

sched:::waited
/args[0] >= $min_latency && selected/
{
	row(time_ns: timestamp, tid, comm: execname, runnable_ns: args[0],
	    previous_comm: args[1] & SPELL_UNFINISHED ? "<unfinished>" : args[2]->pr_name,
	    cause: curwait->w_cause == "quota" ? "throttled" : "busy", throttled_ns: curwait->w_throttled,
	    cgroup: curwait->w_cgroup);
}
