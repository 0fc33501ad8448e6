/* Looks for a frame on the stack, with the compiler's unwinder. */
#include "library.h"

#include <dlfcn.h>
#include <errno.h>
#include <unwind.h>

/* A process without MPI may lack these, and never calls them. */
#pragma weak dlsym
#pragma weak dlopen

struct search {
	struct frame wanted;
	bool has_gone;
};

/* `walk` is set last, and only if there is an unwinder. */
static typeof(_Unwind_Backtrace) *walk;
static typeof(_Unwind_GetCFA) *stack_of;
static typeof(_Unwind_GetIP) *address_of;

static void find_unwinder(void)
{
	static bool has_looked;
	if (__atomic_test_and_set(&has_looked, __ATOMIC_RELAXED))
		return;
	void *library = dlopen("libgcc_s.so.1", RTLD_LAZY);
	if (library && (stack_of = dlsym(library, "_Unwind_GetCFA")) && (address_of = dlsym(library, "_Unwind_GetIP")))
		__atomic_store_n(&walk, dlsym(library, "_Unwind_Backtrace"), __ATOMIC_RELEASE);
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *data)
{
	struct search *search = data;
	word stack = stack_of(frame);
	if (stack < search->wanted.stack)
		return _URC_NO_REASON;
	search->has_gone = stack != search->wanted.stack || address_of(frame) != search->wanted.address;
	return _URC_END_OF_STACK;
}

/* Code without unwind tables ends the walk early, and then nothing is known. */
bool has_gone(struct frame frame)
{
	struct search search = {frame};
	int saved_errno = errno;
	find_unwinder();
	if (__atomic_load_n(&walk, __ATOMIC_ACQUIRE))
		walk(visit, &search);
	errno = saved_errno;
	return search.has_gone;
}
