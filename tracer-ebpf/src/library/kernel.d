/* The kernel describes few of its variables. These are the ones that scripts often read. */

extern unsigned long avenrun[3];
extern struct task_struct init_task;
extern unsigned long jiffies;
extern uint64_t jiffies_64;
extern char linux_banner[];
extern unsigned long max_pfn;
extern unsigned int nr_cpu_ids;
extern int nr_threads;
extern unsigned long total_forks;

/* What system calls take, as a 64-bit process lays it out. */
typedef unsigned int socklen_t;

typedef struct timespec {
	time_t tv_sec;
	long tv_nsec;
} timespec_t;
