/*
 * Counts how many times each basic block of some functions ran, and from that
 * the instructions of each function and the runs of each source line.
 *
 * The program needs no rebuilding, and can be optimised. It needs symbols, and
 * for lines it needs debug information. In a Rust or C++ name, write `.` for `::`.
 *
 * Each probe that fires takes a microsecond or so, which can make a tight loop a
 * thousand times slower. So name only the functions that you need, or use --once.
 */
#pragma tool summary "Count the runs of basic blocks and source lines"
#pragma tool group "Functions"
#pragma tool argument function text "A function's name, or a glob"
#pragma tool option module text "a.out" "Where to look: a.out, a library, or the path of a program that the command runs"
#pragma tool flag once "Only find out which blocks ran, at almost no cost"
#pragma tool column length "How many instructions the block has"
#pragma tool column share "Of all the instructions that were counted"
#pragma tool example "tracer bbcount 'solve*' -- ./sim" "Where a solver spends its instructions"
#pragma tool example "tracer bbcount --once '*' --format lcov -o sim.info -- ./sim" "Coverage, for genhtml"
#pragma D option report=blocks

#pragma D if $target == "0"
#pragma D error bbcount needs a process: give -p PID, or -- COMMAND
#pragma D endif

#pragma D if $once
function$target:$module:$function:reached
#pragma D endif
#pragma D if $once == "0"
function$target:$module:$function:flow
#pragma D endif
/selected/
{
	@firings[file: arg2, block: arg0, jump: arg3 ? (int64_t)(arg3 - uregs[R_PC]) : 0] = count();
}

/*
 * A thread that never comes back from a signal, as when another calls exit, has run only a part of
 * some block. One that comes back from a fault runs an instruction again, and its probe too.
 */
sdt:::signal_deliver
/selected && !$once && (arg0 < SIGSTOP || arg0 > SIGTTOU)/
{
	@interrupted[function: ufunc(uregs[R_PC])] = sum(1);
	self->interrupted = arg0 == SIGSEGV || arg0 == SIGBUS || arg0 == SIGFPE || arg0 == SIGILL ? 0 : uregs[R_PC];
}

syscall::rt_sigreturn:entry
/!$once && self->interrupted/
{
	@interrupted[function: ufunc(self->interrupted)] = sum(-1);
	self->interrupted = 0;
}
