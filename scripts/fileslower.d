/*
 * Shows each operation on a file that was slow, as the program felt it: reads
 * and writes by every route, faults on mapped files, and open, close, sync,
 * truncate, rename, remove and stat. Sockets, pipes and terminals are left out.
 *
 * DISK is the part of the latency that was spent waiting for a disk or a file
 * server. The rest went on copying, locks, or waiting for a CPU; or, for
 * io_uring and libaio, passed before the program collected the result.
 */
#pragma tool summary "Show each slow file operation, and how much of it was disk"
#pragma tool group "Files and system calls"
#pragma tool option min-latency duration 10ms "Show only operations that took this long"
#pragma tool column op "read, write, open, close, sync, truncate, rename, remove or stat"
#pragma tool column route "syscall, io_uring, libaio, mmap, splice, sendfile or copy_file_range"
#pragma tool column latency_ns "From the request to its completion"
#pragma tool column disk_ns "The part that was spent waiting for a disk; ? (-1) if that cannot be told"
#pragma tool column error "Why it failed, such as ENOSPC"
#pragma tool example "tracer fileslower --min-latency 1ms -p 1234" "What a server waits for"

#pragma D option strsize=4096

inline int wanted = selected && args[2]->fo_stored;

fsinfo:::
/wanted && args[2]->fo_latency >= (hrtime_t)$min_latency/
{
	row(pid: pid,
	    comm: procname,
	    op: probename,
	    route: args[2]->fo_route,
	    bytes: args[1],
	    latency_ns: args[2]->fo_latency,
	    disk_ns: args[2]->fo_disk_time,
	    error: errnoname(errno),
	    path: args[0]->fi_pathname);
}

fsinfo:::
/wanted && args[2]->fo_latency < 0/
{
	@untimed[comm: procname, op: probename, route: args[2]->fo_route] = count();
}

fsinfo:::unfinished
/wanted/
{
	unfinished(args[2]->fo_start_time, pid: pid, comm: procname, op: args[2]->fo_op,
	    route: args[2]->fo_route, path: args[0]->fi_pathname);
}

END
{
	table(@untimed);
}
