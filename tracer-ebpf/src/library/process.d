/* Processes, threads and CPUs. */

inline char SSLEEP = 1;
inline char SRUN = 2;
inline char SZOMB = 3;
inline char SSTOP = 4;
inline char SIDL = 5;
inline char SONPROC = 6;
inline char SWAIT = 7;

inline int PR_ISSYS = 0x1000;		/* a kernel thread */
inline int PR_IDLE = 0x2000000;

inline char PR_MODEL_ILP32 = 1;
inline char PR_MODEL_LP64 = 2;

/* Why a process ended: the argument of proc:::exit. */
inline int CLD_EXITED = 1;
inline int CLD_KILLED = 2;
inline int CLD_DUMPED = 3;

inline string zonename = "global";

typedef struct psinfo {
	int pr_flag;
	int pr_nlwp;		/* how many threads it has */
	pid_t pr_pid;
	pid_t pr_ppid;
	pid_t pr_pgid;
	pid_t pr_sid;
	uid_t pr_uid;
	uid_t pr_euid;
	gid_t pr_gid;
	gid_t pr_egid;
	uintptr_t pr_addr;	/* its first thread's task_struct */
	size_t pr_size;		/* of its address space, in KiB */
	char pr_dmodel;		/* PR_MODEL_ILP32 or PR_MODEL_LP64 */
	dev_t pr_ttydev;	/* -1 if it has no terminal */
	string pr_fname;
	string pr_psargs;	/* of any process but the running one, only its name */
	taskid_t pr_taskid;	/* Linux has none of these four: they are 0 */
	projid_t pr_projid;
	poolid_t pr_poolid;
	zoneid_t pr_zoneid;
} psinfo_t;

typedef struct lwpsinfo {
	int pr_flag;
	id_t pr_lwpid;
	uintptr_t pr_addr;	/* its task_struct */
	uintptr_t pr_wchan;	/* Linux has neither of these two: they are 0 */
	char pr_stype;
	char pr_state;		/* SSLEEP, SRUN and so on */
	char pr_sname;		/* the state as a letter: S, R, Z, T, I or O */
	int pr_nice;		/* from -20 to 19 */
	int pr_pri;		/* the kernel's: lower runs first, and nice 0 is 120 */
	string pr_clname;	/* the scheduling class, as ps(1) spells it */
	string pr_name;
	processorid_t pr_onpro;	/* where it runs, or last ran */
	string pr_lookup;	/* the path that the kernel is looking up for it, or "" */
	uint64_t pr_switches;	/* how many times it has left a CPU */
} lwpsinfo_t;

typedef struct cpuinfo {
	processorid_t cpu_id;
	int cpu_pset;		/* 0 */
	int cpu_chip;		/* its socket */
	int cpu_lgrp;		/* its NUMA node */
} cpuinfo_t;

typedef struct siginfo {
	int si_signo;
	int si_errno;
	int si_code;
	pid_t si_pid;		/* the sender, as the receiver numbers it */
	uid_t si_uid;
	void *si_addr;		/* of a fault */
	int si_status;		/* of a child */
} siginfo_t;

translator psinfo_t < struct task_struct *T > {
	pr_flag = T->flags & 0x200000 /* PF_KTHREAD */ ? PR_ISSYS : 0;
	pr_nlwp = T->signal->nr_threads;
	pr_pid = __process_id((uintptr_t)T);
	pr_ppid = __process_id((uintptr_t)T->real_parent);
	pr_pgid = __pid_number((uintptr_t)T->signal->pids[PIDTYPE_PGID]);
	pr_sid = __pid_number((uintptr_t)T->signal->pids[PIDTYPE_SID]);
	pr_uid = T->real_cred->uid.val;
	pr_euid = T->real_cred->euid.val;
	pr_gid = T->real_cred->gid.val;
	pr_egid = T->real_cred->egid.val;
	pr_addr = (uintptr_t)T->group_leader;
	pr_size = T->mm ? T->mm->total_vm * __page_kib : 0;
	pr_dmodel = T->mm && T->mm->task_size <= 1UL << 32 ? PR_MODEL_ILP32 : PR_MODEL_LP64;
	pr_ttydev = T->signal->tty ? (T->signal->tty->driver->major << 20 |
	    T->signal->tty->driver->minor_start) + T->signal->tty->index : -1;
	pr_fname = __task_name((uintptr_t)T->group_leader);
	pr_psargs = __task_arguments((uintptr_t)T);
	pr_taskid = 0;
	pr_projid = 0;
	pr_poolid = 0;
	pr_zoneid = 0;
};

translator lwpsinfo_t < struct task_struct *T > {
	pr_flag = (T->flags & 0x200000 /* PF_KTHREAD */ ? PR_ISSYS : 0) | (T->pid ? 0 : PR_IDLE);
	pr_lwpid = __thread_id((uintptr_t)T);
	pr_addr = (uintptr_t)T;
	pr_wchan = 0;
	pr_stype = 0;
	pr_state = __task_state((uintptr_t)T);
	pr_sname = 'OITZRS?' >> 8 * __task_state((uintptr_t)T);
	pr_nice = T->static_prio - 120;
	pr_pri = T->prio;
	pr_clname = T->policy == 1 ? "FF" : T->policy == 2 ? "RR" : T->policy == 3 ? "B" :
	    T->policy == 5 ? "IDL" : T->policy == 6 ? "DLN" : T->policy == 7 ? "EXT" : "TS";
	pr_name = __task_name((uintptr_t)T);
	pr_onpro = T->thread_info.cpu;
	pr_lookup = __task_lookup((uintptr_t)T);
	pr_switches = __task_switches((uintptr_t)T);
};

translator cpuinfo_t < int C > {
	cpu_id = C;
	cpu_pset = 0;
	cpu_chip = __cpu_socket(C);
	cpu_lgrp = __cpu_node(C);
};

translator siginfo_t < struct kernel_siginfo *S > {
	si_signo = S->si_signo;
	si_errno = S->si_errno;
	si_code = S->si_code;
	si_pid = S->_sifields._kill._pid;
	si_uid = S->_sifields._kill._uid;
	si_addr = S->_sifields._sigfault._addr;
	si_status = S->_sifields._sigchld._status;
};

inline psinfo_t *curpsinfo = xlate < psinfo_t * > (curthread);
inline lwpsinfo_t *curlwpsinfo = xlate < lwpsinfo_t * > (curthread);
inline cpuinfo_t *curcpu = xlate < cpuinfo_t * > ((int)cpu);
inline int chip = curcpu->cpu_chip;
inline int lgrp = curcpu->cpu_lgrp;
