/*
 * Shows the distribution of block I/O latency, with percentiles.
 *
 * Latency is the time from submission to completion. --split divides it into
 * the time in the kernel's queues, and the time after the driver took the
 * request.
 *
 * A stacked device (LVM, dm-crypt, RAID) has a histogram, and so does each
 * device below it. With --by op or --by none, an I/O that passes through
 * several devices is counted once, at the top one.
 */
#pragma tool summary "Show block I/O latency as a histogram with percentiles"
#pragma tool group "Block I/O"
#pragma tool option by choice:device,op,both,none both "Give each device, each operation, or each pair of them its own histogram"
#pragma tool flag split "Show queue time and device time separately"
#pragma tool filter device
#pragma tool example "tracer biolatency --interval 1s -- fio job.fio" "A histogram each second of a benchmark"
#pragma tool example "tracer biolatency --interval 1s --format svg -o heat.svg" "A heat map over time"

inline int by_device = $by == "device" || $by == "both";
inline int by_op = $by == "op" || $by == "both";

inline int wanted = args[0]->b_selected && (by_device || !args[0]->b_duplicate);
inline string device = by_device ? args[1]->dev_statname : "all";
inline string op = by_op ? args[0]->b_op : "all";

io:::done
/!$split && wanted/
{
	@latency[device: device, op: op] = hdr(args[0]->b_latency);
}

io:::done
/$split && wanted/
{
	@queue_time[device: device, op: op] = hdr(args[0]->b_queue_time);
	@device_time[device: device, op: op] = hdr(args[0]->b_device_time);
}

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
