/* The sched provider's constants. */

/*
 * Flags in args[1] of ran, waited, slept and thread-end: the period began before
 * tracing started, or was still going when it stopped.
 */
inline int SPELL_EARLIER = 1;
inline int SPELL_UNFINISHED = 2;

inline int __thread_state = __scheduler_state;

/* The letter that ps(1) would show for the thread, in the sched provider's probes. */
inline string threadstate =
	__thread_state == 0 ? "R" :
	__thread_state & 0x1 ? "S" :
	__thread_state & 0x400 ? "I" :
	__thread_state & 0x2 ? "D" :
	__thread_state & 0xc ? "T" :
	__thread_state & 0xb0 ? "X" : "S";

/* The name of the thread's process. `execname` is the thread's own. */
inline string procname = curpsinfo->pr_fname;
