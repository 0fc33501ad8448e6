// chores WHAT: small jobs with known answers, for the one-liners of the manual.
//   nap        take_a_nap sleeps five times, for 40 ms each
//   burn       burn_cpu computes for 300 ms of CPU time
//   rivals     the threads "left" and "right" share one CPU, and each computes for 100 ms
//   lock       five times, "holder" keeps a mutex for 40 ms after "waiter" has blocked on it
//   allocate   small_blocks allocates 100 blocks of 24 bytes, and large_blocks 10 of 5,000
//   log        append_to_log writes 10 lines of 6 bytes to app.log, and main one to other.log
// cc: -pthread -D_GNU_SOURCE -fno-optimize-sibling-calls
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

enum { ROUNDS = 5, PAUSE_US = 40000 };

static volatile unsigned long sink;
static void *volatile block;
static pthread_barrier_t both_named;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int waiter_tid, rounds_begun, rounds_ended;

KEPT static void take_a_nap(void)
{
	usleep(PAUSE_US);
}

static long cpu_milliseconds(void)
{
	struct timespec used;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

KEPT static void burn_cpu(long milliseconds)
{
	for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
		for (int i = 0; i < 200000; i++) sink = sink * 3 + 1; // The hot line.
}

static void *rival(void *name)
{
	prctl(PR_SET_NAME, name);
	pthread_barrier_wait(&both_named);
	burn_cpu(100);
	return NULL;
}

KEPT static void wait_for_lock(void)
{
	pthread_mutex_lock(&mutex);
	pthread_mutex_unlock(&mutex);
}

// The two threads take turns by polling, so that the mutex is all that one wakes the other for.
static void *waiter(void *name)
{
	prctl(PR_SET_NAME, name);
	waiter_tid = gettid();
	while (rounds_ended < ROUNDS) {
		while (rounds_begun == rounds_ended)
			usleep(1000);
		wait_for_lock();
		rounds_ended++;
	}
	return NULL;
}

// The file names a system call only while the thread is off the CPU and blocked in it.
static int waiter_is_blocked(void)
{
	char text[64] = "";
	snprintf(text, sizeof text, "/proc/self/task/%d/syscall", waiter_tid);
	int file = open(text, O_RDONLY);
	int was_read = read(file, text, sizeof text - 1) > 0;
	close(file);
	return was_read && atoi(text) == SYS_futex;
}

static void *holder(void *name)
{
	prctl(PR_SET_NAME, name);
	while (rounds_begun < ROUNDS) {
		pthread_mutex_lock(&mutex);
		rounds_begun++;
		while (!waiter_is_blocked())
			usleep(1000);
		usleep(PAUSE_US);
		pthread_mutex_unlock(&mutex);
		while (rounds_ended < rounds_begun)
			usleep(1000);
	}
	return NULL;
}

static void run_both(void *(*first)(void *), char *first_name, void *(*second)(void *), char *second_name)
{
	pthread_t threads[2];
	pthread_create(&threads[0], NULL, first, first_name);
	pthread_create(&threads[1], NULL, second, second_name);
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
}

KEPT static void small_blocks(void)
{
	for (int i = 0; i < 100; i++)
		block = malloc(24);
}

KEPT static void large_blocks(void)
{
	for (int i = 0; i < 10; i++)
		block = malloc(5000);
}

KEPT static void append_to_log(int file)
{
	if (write(file, "hello\n", 6) != 6)
		exit(1);
}

int main(int argc, char **argv)
{
	const char *what = argc == 2 ? argv[1] : "";
	if (!strcmp(what, "nap")) {
		// Unrolled, each call would have a stack of its own.
#pragma GCC unroll 1
		for (int i = 0; i < ROUNDS; i++)
			take_a_nap();
	} else if (!strcmp(what, "burn")) {
		burn_cpu(300);
	} else if (!strcmp(what, "rivals")) {
		cpu_set_t one;
		CPU_ZERO(&one);
		CPU_SET(sched_getcpu(), &one);
		sched_setaffinity(0, sizeof one, &one);
		pthread_barrier_init(&both_named, NULL, 2);
		run_both(rival, "left", rival, "right");
	} else if (!strcmp(what, "lock")) {
		run_both(holder, "holder", waiter, "waiter");
	} else if (!strcmp(what, "allocate")) {
		small_blocks();
		large_blocks();
	} else if (!strcmp(what, "log")) {
		int log = open("app.log", O_WRONLY | O_CREAT, 0644);
		for (int i = 0; i < 10; i++)
			append_to_log(log);
		return write(open("other.log", O_WRONLY | O_CREAT, 0644), "other\n", 6) != 6;
	} else {
		return 2;
	}
	return 0;
}
