/* Times each call and the computation before it. */
#include "library.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

/* How many kinds of poll a loop can mix before they are reported. */
#define KINDS 4

int rank = -1;

struct tally {
	const struct function *function;
	uint64_t calls, ns;
};

static __thread struct {
	/* The call that it is in. MPI's own calls, and Fortran's into C, are passed straight on. */
	struct call *inside;
	/* Its call of `MPI_Finalize`. Both are only compared: after a `longjmp`, their frames are gone. */
	struct call *finalising;
	/* The frame that made the outermost call. */
	struct frame caller;
	/* When its last call returned. */
	uint64_t left;
	/* What has yet to be reported. A program can poll in vain millions of times a second. */
	struct tally tallies[KINDS];
	int kinds;
	uint64_t call_ns, compute_ns;
	/* When those calls began, and the thread's time on a CPU after the first. */
	uint64_t since, cpu_ns;
} thread;

static bool is_locked;

void lock(void)
{
	while (__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE))
		sched_yield();
}

void unlock(void)
{
	__atomic_clear(&is_locked, __ATOMIC_RELEASE);
}

static uint64_t time_on(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

uint64_t now(void)
{
	return time_on(CLOCK_MONOTONIC);
}

/* A probe cannot read a page that is not in memory. */
static const char *resident(const char *text)
{
	for (const volatile char *at = text; *at; at++)
		;
	return text;
}

/* Polls are one long wait, unless the thread worked between them for half of the time. */
static uint64_t length_of_wait(void)
{
	uint64_t whole = thread.left - thread.since;
	if (!thread.cpu_ns)
		return whole;
	int64_t worked = time_on(CLOCK_THREAD_CPUTIME_ID) - thread.cpu_ns - thread.call_ns;
	return 2 * worked < (int64_t)whole ? whole : thread.call_ns;
}

/* The last kind stands for all on the timeline. */
static __attribute__((noinline)) void report(void)
{
	uint64_t length = length_of_wait() ?: 1;
	for (int at = 0; at < thread.kinds; at++) {
		const struct tally *it = &thread.tallies[at];
		bool is_last = at == thread.kinds - 1;
		PROBE("call__return", rank, resident(it->function->name), it->calls, it->ns, is_last * thread.compute_ns,
		      thread.left, is_last * length);
	}
	thread.kinds = thread.call_ns = thread.compute_ns = thread.cpu_ns = 0;
}

static void count(const struct function *function, uint64_t ns)
{
	int at = 0;
	while (at < thread.kinds && thread.tallies[at].function != function)
		at++;
	struct tally own = at < thread.kinds ? thread.tallies[at] : (thread.kinds++, (struct tally){function});
	thread.tallies[at] = thread.tallies[thread.kinds - 1];
	thread.tallies[thread.kinds - 1] = (struct tally){function, own.calls + 1, own.ns + ns};
	thread.call_ns += ns;
}

bool proceed(struct call *call)
{
	call->result = call->binding.real(SPREAD(call->arguments));
	return call->result == 0;
}

static bool is_traced(struct call *call)
{
	if (thread.inside)
		return false;
	if (rank < 0)
		return call->function->handle == initialise && call->binding.identity;
	return call->binding.identity == abi.identity;
}

/* `MPI_Finalize` first runs the program's callbacks, which may still communicate. */
static bool is_from_callback(struct call *call)
{
	return thread.inside && thread.inside == thread.finalising && call->function->handle != finalise &&
	       call->binding.identity == abi.identity;
}

/* Its time is that of the call around it. */
static int wrap_inner(struct call *call)
{
	struct call *outer = thread.inside;
	thread.inside = call;
	call->start = now();
	call->function->handle(call);
	thread.inside = outer;
	return call->result;
}

int wrap(struct call *call)
{
	/* `MPI_ERR_OTHER` in most. Without us, the program would have found no such function. */
	if (!call->binding.real)
		return 15;
	/* An error handler can leave a call by `longjmp` or an exception. */
	if (thread.inside && (call >= thread.inside || has_gone(thread.caller)))
		thread.inside = NULL;
	if (is_from_callback(call))
		return wrap_inner(call);
	if (!is_traced(call)) {
		proceed(call);
		return call->result;
	}
	thread.inside = call;
	thread.caller = (struct frame){(word)__builtin_dwarf_cfa(), (word)__builtin_return_address(0)};
	call->start = now();
	if (thread.kinds && (!call->function->is_poll || thread.kinds == KINDS))
		report();
	thread.compute_ns += thread.left ? call->start - thread.left : 0;
	if (!thread.kinds) {
		thread.since = call->start;
		if (rank >= 0)
			PROBE("call__entry", rank, resident(call->function->name));
	}

	call->function->handle(call);

	int saved_errno = errno;
	thread.left = now();
	if (rank >= 0) {
		count(call->function, thread.left - call->start);
		if (!call->is_fruitless)
			report();
		else if (!thread.cpu_ns)
			thread.cpu_ns = time_on(CLOCK_THREAD_CPUTIME_ID);
	}
	if (call->function->handle == finalise)
		rank = -1;
	errno = saved_errno;
	thread.inside = NULL;
	return call->result;
}

void timed(struct call *call)
{
	proceed(call);
}

/* A number for the job, if its launcher names it; or 0. */
static uint64_t job(void)
{
	const char *text = getenv("PMIX_NAMESPACE") ?: getenv("OMPI_MCA_ess_base_jobid");
	uint64_t hash = 0;
	while (text && *text)
		hash = hash * 131 + *text++;
	return hash << 12 >> 12;
}

void initialise(struct call *call)
{
	int own = -1, size = 0;
	if (!proceed(call))
		return;
	recognise(&call->binding);
	if (abi.identity == call->binding.identity && ASK(Comm_rank, abi.world, (word)&own) && ASK(Comm_size, abi.world, (word)&size))
		rank = own;
	PROBE("init", rank, size, job());
}

/* Ranks wait for each other here, so it counts as a collective call. */
void finalise(struct call *call)
{
	struct comm *world = comm_of(abi.world);
	thread.finalising = call;
	if (proceed(call) && world)
		arrive(world);
	release(world);
	PROBE("finalize", rank);
}
