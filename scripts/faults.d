/*
 * Counts page faults by the function that took them and the file that was
 * mapped at the address. <none> is anonymous memory, such as the heap.
 *
 * A fault that the kernel takes while copying data for a system call is charged
 * to the function that made the call.
 */
#pragma tool summary "Count page faults by function and mapped file"
#pragma tool group "Functions"
#pragma tool column faults "All page faults"
#pragma tool column major "Faults that waited for I/O"
#pragma tool column copies "Copy-on-write faults: writes to a page shared since a fork, or to a private mapping of a file"
#pragma tool example "tracer faults -- ./program" "Which functions touch new memory"
#pragma tool example "tracer faults --comm postgres --duration 10s" "What a server faults in"

#pragma D option strsize=1024

vminfo:::as_fault
/selected/
{
	@faults[comm: procname, function: ufunc(args[3]), file: args[2]->fi_pathname] = count();
}

vminfo:::maj_fault
/selected/
{
	@major[comm: procname, function: ufunc(args[3]), file: args[2]->fi_pathname] = count();
}

vminfo:::cow_fault
/selected/
{
	@copies[comm: procname, function: ufunc(args[3]), file: args[2]->fi_pathname] = count();
}

END
{
	table(@faults, @major, @copies);
}
