/*
 * Shows each attempt to open a file, by a system call or through io_uring, and
 * its result.
 *
 * The path is shown as the program gave it, so it may be relative. With
 * --full-path, a relative one is replaced by the path of the file that was
 * opened, or if there is none, joined to the folder where the search began.
 */
#pragma tool summary "Show each file opened, with the result"
#pragma tool group "Files and system calls"
#pragma tool flag failed "Show only the opens that failed"
#pragma tool flag full-path "Resolve relative paths"
#pragma tool column fd "The new descriptor, or the slot of io_uring's fixed file; -1 if there is none"
#pragma tool column error "Why it failed, such as ENOENT; ? if io_uring was told not to report the result"
#pragma tool column path "The path that the program gave, <invalid> if it passed a bad address, or <unread> if the call was refused before the path was in memory"
#pragma tool example "tracer opensnoop --failed -- make" "What a command looks for and does not find"
#pragma tool example "tracer opensnoop --full-path --comm nginx" "What a server opens"

#pragma D option strsize=4096

fsinfo:::open
/selected && (errno || !$failed)/
{
	this->path = args[2]->fo_given;
	/* open_by_handle_at takes no path. */
	if (this->path == "" ? !errno : $full_path && this->path[0] != '/') {
		this->path = args[0]->fi_pathname;
	}
	row(pid: pid,
	    comm: execname,
	    fd: args[2]->fo_fd,
	    error: args[2]->fo_error < 0 ? "?" : errnoname(errno),
	    path: this->path);
}

fsinfo:::unfinished
/selected && !$failed/
{
	unfinished(args[2]->fo_start_time, pid: pid, comm: execname,
	    path: $full_path ? args[0]->fi_pathname : args[2]->fo_given);
}
