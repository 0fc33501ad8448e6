/*
 * Shows the memory that was allocated while tracing and is still not free, by
 * the stack that allocated it. It covers malloc and its family, which C++'s new
 * calls too, and anonymous mappings that the program makes itself.
 *
 * A leak is a row that is large and old. What a command has not freed when it
 * exits is shown too. A mapping that loses a piece from its middle, more than
 * 512 pages before its end, is still counted whole. A piece that mremap moves
 * from such a place is missed, and one that it moves there is counted twice.
 *
 * Each allocation takes some microseconds longer while it is traced.
 */
#pragma tool summary "Show allocations that are still live, by stack and age"
#pragma tool group "Memory"
#pragma tool option min-age duration 0 "Leave out allocations that are younger than this"
#pragma tool option module text "*" "Where malloc is: a library, a.out, or a path"
#pragma tool column live_bytes "Asked for, and not freed"
#pragma tool column oldest_ns "The age of the oldest of them"
#pragma tool example "tracer memleak -- ./program" "What a command never frees"
#pragma tool example "tracer memleak -p 1234 --duration 60s --min-age 10s" "What a server keeps for more than ten seconds"

#pragma D if $target == "0"
#pragma D error memleak needs a process: give -p PID, or -- COMMAND
#pragma D endif

/* A library need not have every one of the functions. */
#pragma D option zdefs
#pragma D keys live 4194304
#pragma D keys start_of 4194304

struct block {
	bytes_t size;
	nsec_t born;
	ustack_t stack;
	char comm[16];
};
struct block live[uint64_t, uintptr_t];
uintptr_t start_of[uint64_t, uintptr_t];
int has_gone[uint64_t];

/* The memory of this process, until it runs another program. */
inline uint64_t space = (uint64_t)pid << 32 | (uint32_t)curthread->self_exec_id;
inline size_t pages[size_t size] = (size + `_pagesize - 1) & -(long)`_pagesize;
inline int MAP_ANONYMOUS = 0x20;
inline int MAP_FIXED = 0x10;
inline int MREMAP_FIXED = 2;
inline int MREMAP_DONTUNMAP = 4;
inline int NEAR = 512;
this int idle;
this uintptr_t start, end;

/* These call each other, and only the outermost counts. */
self string outer;
self struct block old;

function$target:$module:malloc:entry,
function$target:$module:calloc:entry,
function$target:$module:realloc:entry,
function$target:$module:valloc:entry,
function$target:$module:pvalloc:entry,
function$target:$module:memalign:entry,
function$target:$module:aligned_alloc:entry,
function$target:$module:posix_memalign:entry
/self->outer == NULL && selected/
{
	has_seen_malloc = 1;
	self->outer = probefunc;
	self->first = arg0;
	self->size = probefunc == "calloc" ? arg0 * arg1 : probefunc == "posix_memalign" ? arg2 :
	    probefunc == "realloc" || probefunc == "memalign" || probefunc == "aligned_alloc" ? arg1 : arg0;
	self->stack = ustack();
	/* Another thread can be given the old address before this call has returned. */
	if (probefunc == "realloc") {
		self->old = live[space, arg0];
		live[space, arg0] = 0;
	}
}

function$target:$module:malloc:return,
function$target:$module:calloc:return,
function$target:$module:realloc:return,
function$target:$module:valloc:return,
function$target:$module:pvalloc:return,
function$target:$module:memalign:return,
function$target:$module:aligned_alloc:return,
function$target:$module:posix_memalign:return
/self->outer == probefunc/
{
	self->outer = 0;
	/* A wrapper that ends by jumping to the real allocator leaves the counting to that. */
	this->address = arg2 ? 0 : probefunc != "posix_memalign" ? arg1 : (int)arg1 ? 0 : *(uintptr_t *)copyin(self->first, 8);
	if (!this->address && probefunc == "realloc" && (self->size || arg2) && self->old.born) {
		live[space, self->first] = self->old;
	}
}

function$target:$module:free:entry
/arg0/
{
	live[space, arg0] = 0;
}

syscall::mmap:entry
/self->outer == NULL && selected && arg3 & MAP_ANONYMOUS && !(arg3 & MAP_FIXED)/
{
	self->mapped = pages[arg1];
	self->stack = ustack();
}

syscall::munmap:entry
/selected/
{
	this->start = arg0;
	this->end = arg0 + pages[arg1];
}

/* Another thread can be given the old range before this call has returned. */
syscall::mremap:entry
/self->outer == NULL && selected/
{
	self->mapped = pages[arg2];
	self->stack = ustack();
	self->flags = arg3;
	self->moved = arg0;
	self->old = 0;
	/* With no length, it maps shared memory a second time. */
	if (!arg1) {
		self->old = live[space, arg0];
	}
	this->start = arg0;
	this->end = arg0 + pages[arg1];
}

syscall::mremap:return
/self->mapped && !errno && self->flags & MREMAP_FIXED/
{
	this->start = arg0;
	this->end = arg0 + self->mapped;
}

/*
 * Frees a range. A mapping is found by its start or its end, so this looks at
 * each page near the ends of the range. What is outside the range stays.
 */
syscall::munmap:entry,
syscall::mremap:entry,
syscall::mremap:return
/this->end > this->start && this->start == pages[this->start]/
{
	for (at = this->start; this->idle < 2 * NEAR;) {
		this->from = at > this->start ? start_of[space, at] : 0;
		this->to = this->from ? at : at + live[space, at].size;
		this->from = start_of[space, this->to];
		if (!this->from || this->to == this->start) {
			this->idle = this->idle + 1;
			at = this->idle == NEAR && at < this->end ? this->end : at + `_pagesize;
			continue;
		}
		if (this->from >= this->end) {
			break;
		}
		if (probefunc == "mremap" && probename == "entry") {
			if (!self->old.born) {
				self->old = live[space, this->from];
				self->moved = this->from > this->start ? this->from : this->start;
			}
			self->old.size = (this->to < this->end ? this->to : this->end) - self->moved;
		}
		start_of[space, this->to] = this->to > this->end ? this->end : 0;
		if (this->to > this->end) {
			live[space, this->end] = live[space, this->from];
			live[space, this->end].size = this->to - this->end;
		}
		if (this->from < this->start) {
			live[space, this->from].size = this->start - this->from;
			start_of[space, this->start] = this->from;
		} else {
			live[space, this->from] = 0;
		}
		if (this->to >= this->end) {
			break;
		}
		at = this->to;
	}
}

syscall::mremap:return
/self->mapped && self->old.born && (errno || self->flags & MREMAP_DONTUNMAP)/
{
	live[space, self->moved] = self->old;
	start_of[space, self->moved + self->old.size] = self->moved;
}

syscall::mmap:return,
syscall::mremap:return
/self->mapped/
{
	if (!errno && (probefunc == "mmap" || self->old.born)) {
		this->address = arg0;
		self->size = self->mapped;
		start_of[space, arg0 + self->mapped] = arg0;
	}
	self->mapped = 0;
}

function$target:$module:malloc:return,
function$target:$module:calloc:return,
function$target:$module:realloc:return,
function$target:$module:valloc:return,
function$target:$module:pvalloc:return,
function$target:$module:memalign:return,
function$target:$module:aligned_alloc:return,
function$target:$module:posix_memalign:return,
syscall::mmap:return,
syscall::mremap:return
/this->address/
{
	this->block = (struct block *)alloca(sizeof (struct block));
	this->block->size = self->size;
	this->block->born = timestamp;
	this->block->stack = self->stack;
	bcopy(&curthread->group_leader->comm, &this->block->comm, 16);
	live[space, this->address] = *this->block;
}

proc:::exec-success
/selected/
{
	has_gone[space - 1] = 1;
}

END
/!has_seen_malloc/
{
	printf("No call of malloc was seen in the module %s, so these are only mappings.\n", $$module);
}

END
{
	for (owner, where in live) {
		this->found = live[owner, where];
		if (!has_gone[owner] && timestamp - this->found.born >= $min_age) {
			@live_bytes[comm: stringof(this->found.comm), stack: this->found.stack] = sum(this->found.size);
			@allocations[comm: stringof(this->found.comm), stack: this->found.stack] = count();
			@oldest_ns[comm: stringof(this->found.comm), stack: this->found.stack] = max(timestamp - this->found.born);
		}
	}
	table(@live_bytes, @allocations, @oldest_ns);
}
