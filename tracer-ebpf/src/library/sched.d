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

/* Where the address of a lock or a futex is. */
inline int LOCK_PROCESS = 1;
inline int LOCK_SHARED = 2;		/* in memory that processes may share */
inline int LOCK_FILE = 3;		/* the address is the file's inode */
inline int LOCK_KERNEL = 4;

/* Why a thread waits. A string that does not apply is empty, and a number is 0. */
typedef struct waitinfo {
	string w_cause;		/* lock, disk, network, pipe, timer, child, memory, cpu, quota, ... */
	string w_detail;	/* the most telling of the next five */
	string w_file;
	string w_device;
	string w_peer;		/* an address, and a server's port */
	string w_shortage;	/* fault, swap, reclaim or dirty limit */
	string w_cgroup;	/* the one whose quota ran out */
	nsec_t w_throttled;	/* how much of a wait for a CPU that took */
	uintptr_t w_address;	/* of the lock or futex */
	int w_space;		/* LOCK_PROCESS and so on */
	_uaddr w_variable;	/* the variable at that address in the process */
	id_t w_owner;		/* the thread that holds the lock now, if the lock says */
	string w_ended_by;	/* thread, packet, timer, disk, network or device */
	id_t w_waker;		/* for the first two, the thread */
	uint64_t w_waker_switches;	/* its pr_switches at that time */
	int w_waker_exiting;
} waitinfo_t;

inline string __wait_cause = __name_in_words(__fact("wait_cause"), 0);
inline string __wait_file = __fact("wait_file") == 1 ? __task_lookup((uintptr_t)curthread) :
	__fact("wait_file") ? __file_path(__fact("wait_file")) : "";

inline string __wait_shortage = __name_in_words(__fact("wait_shortage"), __fact("wait_shortage_end"));
inline string __wait_peer = __socket_peer(__fact("wait_socket"));
inline string __wait_cgroup = __fact("wait_cgroup") ? __cgroup_path(__fact("wait_cgroup")) : "";

translator waitinfo_t < int W > {
	w_cause = __wait_cause;
	w_detail = __fact("wait_socket") ? __wait_peer : __fact("wait_shortage") ? __wait_shortage :
	    __fact("wait_cgroup") ? __wait_cgroup : __wait_file;
	w_file = __wait_file;
	w_device = __fact("wait_device") ? __device_name(__fact("wait_device")) : "";
	w_peer = __wait_peer;
	w_shortage = __wait_shortage;
	w_cgroup = __wait_cgroup;
	w_throttled = __fact("wait_throttled");
	w_address = __fact("wait_address");
	w_space = __fact("wait_space");
	w_variable = __variable(__fact("wait_address"));
	w_owner = __fact("wait_owner");
	w_ended_by = __name_in_words(__fact("wait_ended_by"), 0);
	w_waker = __fact("wait_waker");
	w_waker_switches = __fact("wait_waker_switches");
	w_waker_exiting = __fact("wait_waker_exiting");
};

inline waitinfo_t *curwait = xlate < waitinfo_t * > (0);
