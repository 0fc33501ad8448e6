/*
 * Shows the distribution of block I/O latency, with percentiles.
 *
 * Latency is the time from submission to completion. --split divides it into
 * the time in the kernel's queues, and the time after the driver took the
 * request.
 *
 * A stacked device (LVM, dm-crypt, RAID) has a histogram, and so does each
 * device below it. Where the histograms are not by device, an I/O that passes
 * through several devices is counted once, at the top one. Writeback belongs to
 * the process that dirtied the data.
 */
#pragma tool summary "Show block I/O latency as a histogram with percentiles"
#pragma tool group "Block I/O"
#pragma tool option by choice:device,op,both,none,file,process both "Give each device, each operation, each pair of them, or each operation of each file or process its own histogram"
#pragma tool flag split "Show queue time and device time separately"
#pragma tool filter device
#pragma tool example "tracer biolatency --interval 1s -- fio job.fio" "A histogram each second of a benchmark"
#pragma tool example "tracer biolatency --interval 1s --format svg -o heat.svg" "A heat map over time"

inline int by_device = $by == "device" || $by == "both";
inline int by_op = $by != "device" && $by != "none";

inline int wanted = args[0]->b_selected && (by_device || !args[0]->b_duplicate);
inline string device = by_device ? args[1]->dev_statname : "all";
inline string op = by_op ? args[0]->b_op : "all";

#pragma D if $by == "file"
#pragma D option strsize=1024
io:::done
/wanted/
{
	if ($split) {
		@queue_time[path: args[2]->fi_pathname, op: op] = hdr(args[0]->b_queue_time);
		@device_time[path: args[2]->fi_pathname, op: op] = hdr(args[0]->b_device_time);
	} else {
		@latency[path: args[2]->fi_pathname, op: op] = hdr(args[0]->b_latency);
	}
}
#pragma D endif

#pragma D if $by == "process"
io:::done
/wanted/
{
	if ($split) {
		@queue_time[pid: args[0]->b_owner_pid, comm: args[0]->b_owner, op: op] = hdr(args[0]->b_queue_time);
		@device_time[pid: args[0]->b_owner_pid, comm: args[0]->b_owner, op: op] = hdr(args[0]->b_device_time);
	} else {
		@latency[pid: args[0]->b_owner_pid, comm: args[0]->b_owner, op: op] = hdr(args[0]->b_latency);
	}
}
#pragma D endif

#pragma D if $by != "file" && $by != "process"
io:::done
/wanted/
{
	if ($split) {
		@queue_time[device: device, op: op] = hdr(args[0]->b_queue_time);
		@device_time[device: device, op: op] = hdr(args[0]->b_device_time);
	} else {
		@latency[device: device, op: op] = hdr(args[0]->b_latency);
	}
}
#pragma D endif

io:::unfinished
/wanted/
{
	unfinished(args[0]->b_start_time, device: device, op: op);
}

END
{
	if ($split) {
		table(@queue_time);
		table(@device_time);
	} else {
		table(@latency);
	}
}
