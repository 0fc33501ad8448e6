/*
 * Shows each read and write as its system call returns, whether or not it
 * reaches a disk.
 *
 * The calls shown are read and write, their variants such as pread and writev,
 * sendfile and copy_file_range. Failed calls, mapped memory, asynchronous I/O,
 * splice, send and recv are not shown.
 *
 * Use a filter, or send the output to a file with -o. Otherwise each line that
 * is printed makes the terminal read and write, which prints more lines.
 */
#pragma tool summary "Show each read and write call, with its size and file"
#pragma tool group "Files and system calls"
#pragma tool option path text "" "Show only files whose path starts with this"
#pragma tool option min-size size 0 "Show only calls that transferred at least this much"
#pragma tool column op "read or write"
#pragma tool column bytes "Bytes transferred, which may be fewer than the call asked for"
#pragma tool column path "The file, or a label such as <pipe> or <socket>"
#pragma tool example "tracer rwsnoop --path /var/log/" "Who reads and writes the logs"
#pragma tool example "tracer rwsnoop -p 1234" "The calls of one process"

#pragma D option strsize=4096

sysinfo:::readch, sysinfo:::writech
/selected && args[0] >= $min_size/
{
	this->path = fds[args[1]].fi_pathname;
	if ($path == "" || index(this->path, $path) == 0) {
		row(pid: pid,
		    comm: execname,
		    op: probename == "readch" ? "read" : "write",
		    fd: args[1],
		    bytes: args[0],
		    path: this->path);
	}
}
