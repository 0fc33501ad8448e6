// crew ROUNDS PATH: four threads pass a turn round a ring. In each of its turns a thread calls
// crew_work, which spins for a while and calls getpgid, and writes 4 KiB directly to PATH.
// cc: -pthread
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#define THREADS 4

static sem_t turns[THREADS];
static int rounds, file;
static _Alignas(4096) char block[4096];

__attribute__((noipa)) void crew_work(void)
{
	for (volatile int i = 0; i < 500000; i++)
		;
	getpgid(0);
	// So that the call above is not made by a jump.
	asm volatile("");
}

static void *take_turns(void *argument)
{
	long me = (long)argument;
	for (int i = 0; i < rounds; i++) {
		sem_wait(&turns[me]);
		crew_work();
		if (pwrite(file, block, sizeof block, me * sizeof block) != sizeof block)
			exit(1);
		sem_post(&turns[(me + 1) % THREADS]);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	rounds = atoi(argv[1]);
	file = open(argv[2], O_WRONLY | O_CREAT | O_DIRECT, 0600);
	pthread_t ids[THREADS];
	for (int i = 0; i < THREADS; i++)
		sem_init(&turns[i], 0, i == 0);
	for (long i = 0; i < THREADS; i++)
		if (pthread_create(&ids[i], NULL, take_turns, (void *)i))
			return 1;
	for (int i = 0; i < THREADS; i++)
		pthread_join(ids[i], NULL);
	return 0;
}
