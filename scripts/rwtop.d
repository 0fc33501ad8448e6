/*
 * Shows a table of the bytes that programs read and write, by process or by
 * file, refreshed every second. It counts system calls, whether or not they
 * reach a disk.
 *
 * The calls counted are read and write, their variants such as pread and
 * writev, sendfile and copy_file_range. Each of the last two counts as both a
 * read and a write.
 */
#pragma tool summary "Show a refreshing table of bytes read and written by process or file"
#pragma tool group "Files and system calls"
#pragma tool option by choice:process,file process "Print a row for each process, or for each file"
#pragma tool interval 1s
#pragma tool column bytes "Bytes read and written in the interval"
#pragma tool column calls "Reads and writes that succeeded"
#pragma tool example "tracer rwtop --by file" "The busiest files, cached or not"

#pragma D option strsize=1024

sysinfo:::readch
/$by == "process" && selected/
{
	@bytes[pid: pid, comm: procname] = sum(args[0]);
	@read[pid: pid, comm: procname] = sum(args[0]);
	@calls[pid: pid, comm: procname] = count();
}

sysinfo:::writech
/$by == "process" && selected/
{
	@bytes[pid: pid, comm: procname] = sum(args[0]);
	@written[pid: pid, comm: procname] = sum(args[0]);
	@calls[pid: pid, comm: procname] = count();
}

sysinfo:::readch
/$by == "file" && selected/
{
	this->path = fds[args[1]].fi_pathname;
	@file_bytes[path: this->path] = sum(args[0]);
	@file_read[path: this->path] = sum(args[0]);
	@file_calls[path: this->path] = count();
}

sysinfo:::writech
/$by == "file" && selected/
{
	this->path = fds[args[1]].fi_pathname;
	@file_bytes[path: this->path] = sum(args[0]);
	@file_written[path: this->path] = sum(args[0]);
	@file_calls[path: this->path] = count();
}

tick-$interval, END
/$by == "process"/
{
	table(@bytes, @read, @written, @calls);
	trunc(@bytes);
	trunc(@read);
	trunc(@written);
	trunc(@calls);
}

tick-$interval, END
/$by == "file"/
{
	table(@file_bytes, @file_read, @file_written, @file_calls);
	trunc(@file_bytes);
	trunc(@file_read);
	trunc(@file_written);
	trunc(@file_calls);
}
