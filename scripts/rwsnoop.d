/*
 * Shows each read and write as it completes, whether or not it reaches a disk.
 *
 * Every route counts: read and write in all their forms, send and recv,
 * io_uring, libaio, splice, sendfile, copy_file_range, and faults on mapped
 * files. A fault shows the pages that it mapped. Operations that fail are not
 * shown.
 *
 * Use a filter, or send the output to a file with -o. Otherwise each line that
 * is printed makes the terminal read and write, which prints more lines.
 */
#pragma tool summary "Show each read and write, with its size and file"
#pragma tool group "Files and system calls"
#pragma tool option path text "" "Show only files whose path starts with this"
#pragma tool option min-size size 0 "Show only operations that transferred at least this much"
#pragma tool flag detail "Show also the route, and the offset in the file"
#pragma tool flag code "Show also the faults that load programs and libraries"
#pragma tool column op "read or write"
#pragma tool column fd "The descriptor, or the slot of io_uring's fixed file; -1 for a fault"
#pragma tool column bytes "Bytes transferred, which may be fewer than were asked for"
#pragma tool column path "The file, or a label such as <pipe> or <socket>"
#pragma tool example "tracer rwsnoop --path /var/log/" "Who reads and writes the logs"
#pragma tool example "tracer rwsnoop --detail -p 1234" "How one process does its I/O"

#pragma D option strsize=4096

fsinfo:::read, fsinfo:::write
/selected && args[2]->fo_error <= 0 && args[1] >= $min_size && ($code || !args[2]->fo_code)/
{
	this->path = args[0]->fi_pathname;
	if ($path == "" || index(this->path, $path) == 0) {
		if ($detail) {
			row(pid: pid, comm: execname, op: probename, fd: args[2]->fo_fd, bytes: args[1],
			    route: args[2]->fo_route, offset: args[0]->fi_offset, path: this->path);
		} else {
			row(pid: pid, comm: execname, op: probename, fd: args[2]->fo_fd, bytes: args[1],
			    path: this->path);
		}
	}
}
