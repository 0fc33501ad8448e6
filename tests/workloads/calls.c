// calls THREADS COUNT: each thread calls getpgid(0), getpgid(1) ... getpgid(COUNT - 1).
// Nothing else in the process makes that call.
// cc: -pthread
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long count;

static void *make_calls(void *unused)
{
	for (long i = 0; i < count; i++)
		syscall(SYS_getpgid, i);
	return unused;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	int threads = atoi(argv[1]);
	count = atol(argv[2]);
	pthread_t ids[threads];
	for (int i = 1; i < threads; i++)
		if (pthread_create(&ids[i], NULL, make_calls, NULL))
			return 1;
	make_calls(NULL);
	for (int i = 1; i < threads; i++)
		pthread_join(ids[i], NULL);
	return 0;
}
