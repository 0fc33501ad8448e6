/*
 * Counts the calls of each function that matches a name or a glob.
 *
 * It looks for functions in the kernel and its modules. Given a command or -p,
 * it also looks in the programs and libraries of that process and its
 * descendants, as they are loaded. --module limits where it looks. In a Rust or
 * C++ name, write `.` for `::`.
 *
 * A call that the compiler inlined cannot be seen.
 */
#pragma tool summary "Count the calls of kernel or user functions"
#pragma tool group "Functions"
#pragma tool argument function text "A function's name, or a glob"
#pragma tool option module text "*" "Where to look: vmlinux, a kernel module, a.out, a library, or a path"
#pragma tool option by choice:function,process function "Print a row for each function, or for each function in each process"
#pragma tool column calls "How many times the function was entered"
#pragma tool example "tracer funccount 'vfs_*' --duration 10s" "Which file operations are most frequent"
#pragma tool example "tracer funccount --module libc '*alloc' -- git status" "A command's allocations"

function$target:$module:$function:entry
/selected/
{
	if ($by == "function") {
		@calls[module: probemod, function: probefunc] = count();
	} else {
		@process_calls[pid, comm: execname, function: probefunc] = count();
	}
}

END
{
	if ($by == "function") {
		table(@calls);
	} else {
		table(@process_calls);
	}
}
