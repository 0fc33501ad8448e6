/*
 * Counts the calls of each function that matches a name or a glob.
 *
 * It looks in the kernel and its modules, and with a command or -p also in that
 * process's program and libraries; --module narrows that. In a Rust or C++ name,
 * write `.` for `::`. A call that the compiler inlined cannot be seen. Kernel
 * functions count for the process's descendants too, but its own functions do not.
 */
#pragma tool summary "Count the calls of kernel or user functions"
#pragma tool group "Functions"
#pragma tool argument function text "A function's name, or a glob"
#pragma tool option module text "*" "Where to look: vmlinux, a kernel module, a.out, a library, or a path"
#pragma tool option by choice:function,process function "What each row is"
#pragma tool column calls "How many times the function was entered"
#pragma tool example "tracer funccount 'vfs_*' --duration 10s" "Which file operations the machine does most"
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
