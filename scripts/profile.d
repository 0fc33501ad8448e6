/*
 * Samples the stacks of threads that are on a CPU, and shows which functions
 * the time goes to. Idle CPUs are left out. Programs need no frame pointers.
 *
 * Time spent blocked or waiting for a CPU is not sampled. Run walltime first to
 * see whether a program's time is spent on a CPU at all.
 *
 * --format chooses another view: `flat` lists every function, `graph` adds each
 * one's callers and callees, `libraries` lists each library, and `stacks` each
 * stack. `svg` draws a flame graph. `folded` and `pprof` are for other programs
 * to read.
 */
#pragma tool summary "Sample CPU time by function, line, library or thread"
#pragma tool group "Scheduler"
#pragma tool option frequency integer 997 "Samples a second on each CPU, up to 5000"
#pragma tool option by choice:process,thread,line process "Group the samples by process, thread or source line"
#pragma tool column self "The share of samples in the function itself"
#pragma tool column total "The share of samples in the function or in anything that it calls"
#pragma tool example "tracer profile -- ./slow-program" "The top functions of a command"
#pragma tool example "tracer profile --by line -p 1234 --duration 10s" "The top source lines of a process"
#pragma tool example "tracer profile --format svg -o cpu.svg --duration 30s" "A flame graph of the machine"

profile-$frequency
/curthread->pid != 0 && selected/
{
	if ($by == "process") {
		@samples[comm: procname, user: ustack(), kernel: stack()] = count();
	} else if ($by == "thread") {
		@thread_samples[comm: procname, tid, thread: execname, user: ustack(), kernel: stack()] = count();
	} else {
		@line_samples[comm: procname, line: uline(arg1), kernel: func(arg0)] = count();
	}
}

END
{
	if ($by == "process") {
		table(@samples);
	} else if ($by == "thread") {
		table(@thread_samples);
	} else {
		table(@line_samples);
	}
}
