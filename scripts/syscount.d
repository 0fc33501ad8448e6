/*
 * Counts system calls, their failures, and the time spent in them.
 *
 * A call is counted when it is made, so the counts include exit_group and calls
 * that are still blocked. Its error and its time are added when it returns. The
 * time is wall time, including any sleep. Calls that have not returned are
 * listed after the table, with their ages. The calls of 32-bit programs are
 * shown under their 32-bit names.
 */
#pragma tool summary "Count system calls, with their errors and time"
#pragma tool group "Files and system calls"
#pragma tool option by choice:call,process,error call "Print a row for each call, for each process, or for each call and error"
#pragma tool column calls "How many calls were made"
#pragma tool column errors "How many failed, or were interrupted by a signal"
#pragma tool column time "The total time from entry to return"
#pragma tool example "tracer syscount -- git status" "What a command asks of the kernel"
#pragma tool example "tracer syscount --by process --duration 10s" "Who makes the most calls"
#pragma tool example "tracer syscount --by error -p 1234" "Which calls fail, and why"

self nsec_t start;

syscall:::entry
/selected/
{
	if ($by == "call") {
		@calls[syscall: probefunc] = count();
	} else if ($by == "process") {
		@process_calls[pid: pid, comm: procname] = count();
	}
	self->start = $by == "error" ? 1 : timestamp;
}

syscall:::return
/self->start/
{
	if ($by == "call") {
		@time[syscall: probefunc] = sum(timestamp - self->start);
		if (errno) {
			@errors[syscall: probefunc] = count();
		}
	} else if ($by == "process") {
		@process_time[pid: pid, comm: procname] = sum(timestamp - self->start);
		if (errno) {
			@process_errors[pid: pid, comm: procname] = count();
		}
	} else if (errno) {
		@failures[syscall: probefunc, error: errnoname(errno)] = count();
	}
	self->start = 0;
}

syscall:::unfinished
/$by != "error" && selected/
{
	if ($by == "call") {
		unfinished(self->start, syscall: probefunc);
	} else {
		unfinished(self->start, pid: pid, comm: procname, syscall: probefunc);
	}
}

END
{
	if ($by == "call") {
		table(@calls, @errors, @time);
	} else if ($by == "process") {
		table(@process_calls, @process_errors, @process_time);
	} else {
		table(@failures);
	}
}
