/*
 * Shows the memory that was allocated while tracing and is still not free, by
 * the stack that allocated it. It covers malloc and its family, which C++'s new
 * calls too, and anonymous mappings that the program makes itself.
 *
 * A leak is a row that is large and old. What a command has not freed when it
 * exits is shown too. Memory that mremap grows counts as a new allocation; what
 * it only moves or shrinks keeps its stack and age.
 *
 * A mapping that loses a piece from its middle, more than 512 pages before its
 * end, is still counted whole. A piece that mremap moves from such a place is
 * missed, and one that it moves there is counted twice. MREMAP_DONTUNMAP counts
 * its new range whole, even if that has holes.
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

/* The pieces of mappings that a call is about to free or move. */
self struct block piece[int];
self uintptr_t piece_start[int];
self int pieces;

/* The memory of this process, until it runs another program. */
inline uint64_t space = (uint64_t)pid << 32 | (uint32_t)curthread->self_exec_id;
inline size_t pages[size_t size] = (size + `_pagesize - 1) & -(long)`_pagesize;
inline uintptr_t min_of[uintptr_t a, uintptr_t b] = a < b ? a : b;
inline uintptr_t max_of[uintptr_t a, uintptr_t b] = a > b ? a : b;
inline int MAP_ANONYMOUS = 0x20;
inline int MAP_FIXED = 0x10;
inline int MREMAP_FIXED = 2;
inline int MREMAP_DONTUNMAP = 4;
inline int NEAR = 512;
this int idle;
this uintptr_t start, end, from, to;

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

syscall::mremap:entry
/self->outer == NULL && selected/
{
	self->mapped = pages[arg2];
	self->stack = ustack();
	self->flags = arg3;
	self->source = arg0;
	self->adds = self->mapped > pages[arg1] || arg3 & MREMAP_DONTUNMAP;
	/* With no length, it maps shared memory a second time. */
	self->is_known = !arg1 && live[space, arg0].born;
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
 * each page near the ends of the range. What is outside the range stays. It
 * cannot wait for the call to return: another thread may have the range by then.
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
		if (probename == "entry") {
			this->n = self->pieces++;
			self->piece_start[this->n] = max_of[this->from, this->start];
			self->piece[this->n] = live[space, this->from];
			self->piece[this->n].size = min_of[this->to, this->end] - max_of[this->from, this->start];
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

/* Puts back the pieces that the call left or only moved, and joins each to the rest of its mapping. */
syscall::munmap:return,
syscall::mremap:return
/self->pieces/
{
	this->stays = errno || self->mapped && self->flags & MREMAP_DONTUNMAP;
	this->shift = this->stays ? 0 : arg0 - self->source;
	this->end = this->stays ? -1 : self->mapped && !self->adds ? arg0 + self->mapped : 0;
	for (this->n = 0; this->n < self->pieces; this->n++) {
		this->piece = self->piece[this->n];
		this->from = self->piece_start[this->n] + this->shift;
		this->to = min_of[this->from + this->piece.size, this->end];
		self->piece[this->n] = 0;
		self->piece_start[this->n] = 0;
		if (this->from >= this->to) {
			continue;
		}
		this->start = start_of[space, this->from];
		if (live[space, this->start].born == this->piece.born) {
			start_of[space, this->from] = 0;
			this->from = this->start;
		}
		if (live[space, this->to].born == this->piece.born) {
			this->start = this->to;
			this->to += live[space, this->start].size;
			live[space, this->start] = 0;
		}
		this->piece.size = this->to - this->from;
		live[space, this->from] = this->piece;
		start_of[space, this->to] = this->from;
	}
	self->pieces = 0;
	self->is_known = 1;
}

syscall::mmap:return,
syscall::mremap:return
/self->mapped/
{
	if (!errno && (probefunc == "mmap" || self->adds && self->is_known)) {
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
