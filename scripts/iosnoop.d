/*
 * Shows each block or NFS I/O as it completes: who submitted it, how long it
 * took, and which file it was for.
 *
 * Writeback is submitted by a kernel thread, or by whoever calls sync. The
 * OWNER column names the process that dirtied the data.
 *
 * An I/O to a stacked device (LVM, dm-crypt, RAID) has a line, and so does each
 * I/O that it causes on the devices below.
 */
#pragma tool summary "Show each block I/O, with its process, latency and file"
#pragma tool group "Block I/O"
#pragma tool option min-latency duration 0 "Show only I/O that took at least this long"
#pragma tool filter device
#pragma tool column pid "The process that submitted the I/O"
#pragma tool column op "read, write, flush or discard"
#pragma tool column sector "Where the I/O starts, in 512-byte sectors from the start of the disk"
#pragma tool column latency_ns "From submission to completion, including time in the queue"
#pragma tool column owner "The process that dirtied the data: <unknown> if that was before tracing began, <several> if more than one did"
#pragma tool column path "The file, or <metadata>, <swap>, <none> or <unknown>"
#pragma tool example "tracer iosnoop --min-latency 10ms" "Slow I/O only"
#pragma tool example "tracer iosnoop -- tar xf big.tar" "The I/O of one command"

#pragma D option strsize=1024

io:::done
/args[0]->b_selected && args[0]->b_latency >= $min_latency/
{
	row(pid: args[0]->b_pid,
	    comm: args[0]->b_execname,
	    device: args[1]->dev_statname,
	    op: args[0]->b_op,
	    sector: args[0]->b_blkno,
	    bytes: args[0]->b_bcount,
	    latency_ns: args[0]->b_latency,
	    owner_pid: args[0]->b_owner_pid,
	    owner: args[0]->b_owner,
	    path: args[2]->fi_pathname);
}

io:::unfinished
/args[0]->b_selected && args[0]->b_latency >= $min_latency/
{
	unfinished(args[0]->b_start_time, pid: args[0]->b_pid, comm: args[0]->b_execname,
	    device: args[1]->dev_statname, op: args[0]->b_op, path: args[2]->fi_pathname);
}
