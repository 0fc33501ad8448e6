/*
 * Shows a table of disk traffic by process or by file, refreshed every second.
 *
 * Writeback is charged to the process that dirtied the data. If one I/O holds
 * the data of several, each is charged its own bytes, and the I/O. I/O through a
 * stacked device (LVM, dm-crypt, RAID) is counted once. TIME is the sum of the
 * I/Os' latencies, so it can exceed the interval when several are in flight at
 * once.
 */
#pragma tool summary "Show a refreshing table of disk traffic by process or file"
#pragma tool group "Block I/O"
#pragma tool option by choice:process,file process "Print a row for each process, or for each file"
#pragma tool filter device
#pragma tool interval 1s
#pragma tool column bytes "Bytes read and written in the interval"
#pragma tool column ios "Reads and writes completed"
#pragma tool column time "The sum of their latencies"
#pragma tool example "tracer iotop --by file" "The busiest files"

#pragma D option strsize=1024

inline int counted = args[0]->b_selected && !args[0]->b_duplicate && args[0]->b_flags & (B_READ | B_WRITE);
inline bytes_t bytes_read = args[0]->b_flags & B_READ ? args[0]->b_bcount : 0;

io:::share
/$by == "process" && counted/
{
	this->read = bytes_read;
	this->pid = args[0]->b_owner_pid;
	this->comm = args[0]->b_owner;
	@bytes[pid: this->pid, comm: this->comm] = sum(args[0]->b_bcount);
	@read[pid: this->pid, comm: this->comm] = sum(this->read);
	@written[pid: this->pid, comm: this->comm] = sum(args[0]->b_bcount - this->read);
	@ios[pid: this->pid, comm: this->comm] = count();
	@time[pid: this->pid, comm: this->comm] = sum(args[0]->b_latency);
}

io:::done
/$by == "file" && counted/
{
	this->read = bytes_read;
	this->path = args[2]->fi_pathname;
	@file_bytes[path: this->path] = sum(args[0]->b_bcount);
	@file_read[path: this->path] = sum(this->read);
	@file_written[path: this->path] = sum(args[0]->b_bcount - this->read);
	@file_ios[path: this->path] = count();
	@file_time[path: this->path] = sum(args[0]->b_latency);
}

io:::unfinished
/args[0]->b_selected && !args[0]->b_duplicate/
{
	if ($by == "process") {
		unfinished(args[0]->b_start_time, pid: args[0]->b_owner_pid, comm: args[0]->b_owner,
		    device: args[1]->dev_statname);
	} else {
		unfinished(args[0]->b_start_time, device: args[1]->dev_statname, path: args[2]->fi_pathname);
	}
}

tick-$interval,
END
/$by == "process"/
{
	table(@bytes, @read, @written, @ios, @time);
	trunc(@bytes); trunc(@read); trunc(@written); trunc(@ios); trunc(@time);
}

tick-$interval,
END
/$by == "file"/
{
	table(@file_bytes, @file_read, @file_written, @file_ios, @file_time);
	trunc(@file_bytes); trunc(@file_read); trunc(@file_written); trunc(@file_ios); trunc(@file_time);
}
