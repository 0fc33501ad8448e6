/*
 * Records what each thread did and when, in a file for ui.perfetto.dev. It
 * shows whether the thread was running, runnable or blocked, who woke it, its
 * system calls, its block I/O, and its calls of the functions that --functions
 * names.
 *
 * With --last it is a flight recorder: it keeps only the latest history, and
 * writes that when tracing stops. That can be at Ctrl-C, or at the end of the
 * first operation that takes --min-latency or longer.
 */
#pragma tool summary "Record each thread's states, calls and I/O for Perfetto"
#pragma tool group "Scheduler"
#pragma tool format perfetto
#pragma tool option functions text "" "Also show the calls of functions that match this glob"
#pragma tool option module text a.out "Where to look for those functions: a.out, a library, vmlinux or a kernel module"
#pragma tool flag no-syscalls "Leave system calls out, for a smaller file"
#pragma tool option last duration 0 "Keep only this much of the latest history"
#pragma tool option history size 128m "With --last, the most memory to keep it in"
#pragma tool option function text "" "Stop after a slow call of a function that matches this glob"
#pragma tool option syscall text "" "Stop after a slow call of this system call"
#pragma tool option from text "" "Stop when a thread is slow to get from this probe to --to"
#pragma tool option to text "" "The probe that ends such an operation"
#pragma tool together from to
#pragma tool apart function syscall
#pragma tool apart function from
#pragma tool apart syscall from
#pragma tool option min-latency duration 0 "What slow means for those"
#pragma tool example "tracer timeline -o run.pftrace -- ./program" "A parallel program's threads"
#pragma tool example "tracer timeline -o run.pftrace --functions 'solve*' -p 1234" "With some of its functions"
#pragma tool example "tracer timeline -o stall.pftrace --last 2s --function handle --min-latency 50ms -p 1234" "What led up to a stall"

#pragma D if $last
#pragma D option bufpolicy=ring
#pragma D option bufage=$last
#pragma D option bufsize=$history
#pragma D endif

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
self nsec_t start;
self uintptr_t frame;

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

#pragma D if $functions
function$target:$module:$functions:entry,
function$target:$module:$functions:return
/selected/
{
}
#pragma D endif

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

#pragma D if $function
function$target:$module:$function:entry
/selected && (!self->start || callframe >= self->frame)/
{
	self->start = timestamp;
	self->frame = callframe;
}

function$target:$module:$function:return
/self->start && callframe == self->frame/
{
	if (timestamp - self->start >= $min_latency) {
		row(track: "slow operation", slice: probefunc, start_ns: self->start, duration_ns: timestamp - self->start);
		exit(0);
	}
	self->start = 0;
}
#pragma D endif

#pragma D if $syscall
syscall::$syscall:entry
/selected/
{
	self->start = timestamp;
}

syscall::$syscall:return
/self->start/
{
	if (timestamp - self->start >= $min_latency) {
		row(track: "slow operation", slice: probefunc, start_ns: self->start, duration_ns: timestamp - self->start);
		exit(0);
	}
	self->start = 0;
}
#pragma D endif

#pragma D if $from
$to
/self->start/
{
	if (timestamp - self->start >= $min_latency) {
		row(track: "slow operation", slice: probename, start_ns: self->start, duration_ns: timestamp - self->start);
		exit(0);
	}
	self->start = 0;
}

$from
/selected/
{
	self->start = timestamp;
}
#pragma D endif
