/*
 * Shows how long threads wait for a CPU: the time from becoming runnable, by a
 * wake-up or by preemption, to running. Long waits mean that there is more work
 * than the CPUs can do, or that a CPU quota has run out. The time lost to each
 * quota is listed after the histogram.
 *
 * If a wait is in progress when tracing starts, only the part that was traced is
 * counted. Waits that have not ended are listed after the histogram. The idle
 * task is never counted.
 */
#pragma tool summary "Show time spent waiting for a CPU, as a histogram"
#pragma tool group "Scheduler"
#pragma tool option by choice:all,process,thread,cpu all "Print one histogram, or one for each process, thread or CPU"
#pragma tool example "tracer runqlat --duration 10s" "The whole machine"
#pragma tool example "tracer runqlat --by thread -p 1234" "Each thread of one process"

sched:::waited
/selected && !(args[1] & SPELL_UNFINISHED)/
{
	if ($by == "all") {
		@runnable_ns = hdr(args[0]);
	} else if ($by == "process") {
		@process_runnable_ns[pid, comm: procname] = hdr(args[0]);
	} else if ($by == "thread") {
		@thread_runnable_ns[tid, comm: execname] = hdr(args[0]);
	} else {
		@cpu_runnable_ns[cpu: curthread->thread_info.cpu] = hdr(args[0]);
	}
	if (curwait->w_throttled) {
		@throttled_ns[cgroup: curwait->w_cgroup] = sum(curwait->w_throttled);
	}
}

sched:::unfinished
/threadstate == "R" && !args[2] && selected/
{
	unfinished(args[1] & SPELL_EARLIER ? 0 : timestamp - args[0], tid, comm: execname);
}

END
{
	if ($by == "all") {
		table(@runnable_ns);
	} else if ($by == "process") {
		table(@process_runnable_ns);
	} else if ($by == "thread") {
		table(@thread_runnable_ns);
	} else {
		table(@cpu_runnable_ns);
	}
	table(@throttled_ns);
}
