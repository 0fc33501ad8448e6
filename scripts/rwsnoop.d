/*
 * Shows each read and write as its system call returns, whether or not it
 * reaches a disk.
 *
 * These are read, write, their p and v forms, sendfile and copy_file_range.
 * Failed calls, mapped memory, asynchronous I/O, splice, send and recv are not
 * shown. Give a filter or -o: showing a row makes the terminal read and write.
 */
#pragma tool summary "Show each read and write call, with its size and file"
#pragma tool group "Files and system calls"
#pragma tool option path text "" "Show only files whose path starts with this"
#pragma tool option min-size size 0 "Show only calls that moved at least this much"
#pragma tool column op "read or write"
#pragma tool column bytes "Moved by the call, which may be less than was asked"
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
