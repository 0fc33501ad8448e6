/*
 * Shows each attempt to open a file, and its result.
 *
 * The path is shown as the program gave it, so it may be relative.
 */
#pragma tool summary "Show each file opened, with the result"
#pragma tool group "Files and system calls"
#pragma tool flag failed "Show only the opens that failed"
#pragma tool column fd "The new descriptor, or -1"
#pragma tool column error "Why it failed, such as ENOENT"
#pragma tool column path "The path that the program gave, <invalid> if it passed a bad address, or <unread> if the call was refused before the path was in memory"
#pragma tool example "tracer opensnoop --failed -- make" "What a command looks for and does not find"
#pragma tool example "tracer opensnoop --comm nginx" "What a server opens"

#pragma D option strsize=4096

self uintptr_t path;
self nsec_t opening;

/* The path's page may not be in memory yet, so it is read after the kernel has read it. */
syscall::open:entry, syscall::creat:entry
/selected/
{
	self->path = arg0;
	self->opening = timestamp;
}

syscall::openat:entry, syscall::openat2:entry
/selected/
{
	self->path = arg1;
	self->opening = timestamp;
}

syscall::open:return, syscall::creat:return, syscall::openat:return, syscall::openat2:return
/self->opening/
{
	self->opening = 0;
	if (errno || !$failed) {
		row(pid: pid,
		    comm: execname,
		    fd: (int)arg0,
		    error: errnoname(errno),
		    path: errno == EFAULT ? "<invalid>" : copyinstr_or(self->path, "<unread>"));
	}
}

syscall::open:unfinished, syscall::creat:unfinished,
syscall::openat:unfinished, syscall::openat2:unfinished
/selected && !$failed/
{
	unfinished(self->opening, pid: pid, comm: execname, path: curlwpsinfo->pr_lookup);
}
