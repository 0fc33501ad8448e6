/*
 * Records what each thread did and when, in a file for ui.perfetto.dev. It
 * shows whether the thread was running, runnable or blocked, who woke it, its
 * system calls, its block I/O, and its calls of the functions that --functions
 * names.
 */
#pragma tool summary "Record each thread's states, calls and I/O for Perfetto"
#pragma tool group "Scheduler"
#pragma tool format perfetto
#pragma tool option functions text none "Also show the calls of functions that match this glob"
#pragma tool option module text a.out "Where to look for those functions: a.out, a library, vmlinux or a kernel module"
#pragma tool flag no-syscalls "Leave system calls out, for a smaller file"
#pragma tool example "tracer timeline -o run.pftrace -- ./program" "A parallel program's threads"
#pragma tool example "tracer timeline -o run.pftrace --functions 'solve*' -p 1234" "With some of its functions"

#pragma D option zdefs

struct thread {
	id_t tid;
	pid_t pid;
	char name[16];
};

/* Keyed by thread: whether it has passed the filters, and which thread last woke it. */
int followed[uintptr_t];
struct thread waker[uintptr_t];
/* Keyed by I/O: the thread that submitted it. */
struct thread issuer[caddr_t];

self nsec_t period_end;
self int woken;

inline nsec_t slack = 1000000;
inline uintptr_t me = (uintptr_t)curthread;

/* In an interrupt the current thread is not the waker, so the ID 0 is stored. */
sched:::wakeup
/followed[args[0]->pr_addr]/
{
	waker[args[0]->pr_addr].tid = args[2] ? 0 : tid;
	waker[args[0]->pr_addr].pid = pid;
	waker[args[0]->pr_addr].name = execname;
}

sched:::thread-begin
/selected/
{
	followed[me] = 1;
}

/* These fire just after a period ends. To leave no gaps, start it where the previous one ended. */
sched:::ran,
sched:::waited,
sched:::slept
/selected/
{
	this->start = timestamp - args[0];
	if (self->period_end && (this->start < self->period_end + slack || args[1] & SPELL_UNFINISHED)) {
		this->start = self->period_end;
	}
	self->period_end = this->start + args[0];
	followed[me] = 1;
}

sched:::ran
/selected/
{
	row(track: "state", slice: "running", start_ns: this->start, duration_ns: args[0], cpu);
	self->woken = 0;
}

sched:::slept
/selected/
{
	row(track: "state", slice: "blocked", start_ns: this->start, duration_ns: args[0]);
	self->woken = 1;
}

sched:::waited
/selected/
{
	if (self->woken && waker[me].tid) {
		row(track: "state", slice: "runnable", start_ns: this->start, duration_ns: args[0],
		    waker: waker[me].tid, waker_pid: waker[me].pid, waker_comm: stringof(waker[me].name));
	} else {
		row(track: "state", slice: "runnable", start_ns: this->start, duration_ns: args[0]);
	}
}

sched:::thread-end
/followed[me]/
{
	followed[me] = 0;
	waker[me] = 0;
}

syscall:::entry
/!$no_syscalls && selected/
{
}

syscall:::return
/!$no_syscalls && selected/
{
	row(result: arg0, errno);
}

function$target:$module:$functions:entry,
function$target:$module:$functions:return
/$functions != "none" && selected/
{
}

io:::start
/args[0]->b_selected && !args[0]->b_duplicate/
{
	issuer[args[0]->b_addr].tid = tid;
	issuer[args[0]->b_addr].pid = pid;
	issuer[args[0]->b_addr].name = execname;
}

io:::done
/args[0]->b_selected && !args[0]->b_duplicate/
{
	this->io = args[0]->b_addr;
	row(track: "I/O", slice: args[0]->b_op, duration_ns: args[0]->b_latency,
	    tid: issuer[this->io].tid, pid: issuer[this->io].pid, comm: stringof(issuer[this->io].name),
	    device: args[1]->dev_statname, sector: args[0]->b_blkno, bytes: args[0]->b_bcount,
	    path: args[2]->fi_pathname);
	issuer[this->io] = 0;
}

io:::unfinished
/args[0]->b_selected && !args[0]->b_duplicate/
{
	this->io = args[0]->b_addr;
	row(track: "I/O", slice: strjoin(args[0]->b_op, " (unfinished)"), duration_ns: args[0]->b_latency,
	    tid: issuer[this->io].tid, pid: issuer[this->io].pid, comm: stringof(issuer[this->io].name),
	    device: args[1]->dev_statname, sector: args[0]->b_blkno, bytes: args[0]->b_bcount,
	    path: args[2]->fi_pathname);
}
