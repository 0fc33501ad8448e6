/*
 * Shows, for each file, the bytes read from and written to its disk, and the
 * time that threads spent blocked waiting for them.
 *
 * A wait is charged to the file of the last I/O that the thread submitted, if
 * that is still in flight, and otherwise to <none>. Asynchronous I/O can
 * transfer bytes without any wait.
 */
#pragma tool summary "Show disk bytes and waiting time by file"
#pragma tool group "Block I/O"
#pragma tool filter device
#pragma tool column bytes "Bytes read and written"
#pragma tool column wait "Time blocked, summed over threads"
#pragma tool example "tracer iofile -- make" "The files that a build waits for"

#pragma D option strsize=1024

io:::start
/args[0]->b_selected && !args[0]->b_duplicate && args[0]->b_flags & (B_READ | B_WRITE)/
{
	this->path = args[2]->fi_pathname;
	this->read = (bytes_t)(args[0]->b_flags & B_READ ? args[0]->b_bcount : 0);
	@bytes[path: this->path] = sum(args[0]->b_bcount);
	@read[path: this->path] = sum(this->read);
	@written[path: this->path] = sum(args[0]->b_bcount - this->read);
}

io:::wait-start
/args[0]->b_selected/
{
	self->since = timestamp;
}

io:::wait-done
/self->since/
{
	@wait[path: args[2]->fi_pathname] = sum(timestamp - self->since);
	self->since = 0;
}

io:::unfinished
/args[0]->b_selected && !args[0]->b_duplicate/
{
	unfinished(args[0]->b_start_time, op: args[0]->b_op, path: args[2]->fi_pathname);
}

END
{
	table(@bytes, @read, @written, @wait);
}
