// requests wait|cpu: serves 100 requests, each of which sleeps 20 ms or computes for 10 ms.
// Prints how long main took on the clock and on a CPU, in nanoseconds.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define KEPT __attribute__((noipa))

static volatile uint64_t sink;

static int64_t read_clock(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

KEPT static void crunch(int rounds)
{
	for (int i = 0; i < rounds; i++) sink = sink * 2862933555777941757 + 3037000493;
}

KEPT static void wait_for_backend(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 20000000 }, NULL);
	sink++;
}

KEPT static void serve_request(int waits)
{
	int64_t until = read_clock(CLOCK_THREAD_CPUTIME_ID) + (waits ? 0 : 10000000);
	do
		crunch(waits ? 1000 : 200000);
	while (read_clock(CLOCK_THREAD_CPUTIME_ID) < until);
	if (waits)
		wait_for_backend();
	sink++;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	int64_t start = read_clock(CLOCK_MONOTONIC);
	for (int i = 0; i < 100; i++)
		serve_request(!strcmp(argv[1], "wait"));
	fprintf(stderr, "wall_ns %ld\ncpu_ns %ld\n", read_clock(CLOCK_MONOTONIC) - start,
		read_clock(CLOCK_THREAD_CPUTIME_ID));
	return 0;
}
