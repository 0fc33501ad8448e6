// lifecycle HOW: does one of these, and nothing else with threads or signals:
//   threads   forks a child that starts three threads, and exits while they run
//   leader    forks a child whose first thread ends before its second
//   signals   sends itself SIGUSR1, which it handles, and SIGUSR2, which it ignores
//   killed    forks a child and ends it with SIGTERM
// cc: -pthread
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t started;

static void *wait_for_the_end(void *unused)
{
	pthread_barrier_wait(&started);
	pause();
	return unused;
}

// A join returns while the first thread is still on its way out, so wait until it is a zombie.
static void *outlive(void *unused)
{
	int stat = open("/proc/self/stat", O_RDONLY);
	char text[64] = "";
	while (pread(stat, text, sizeof text - 1, 0) > 0 && !strstr(text, ") Z"))
		usleep(1000);
	return unused;
}

static void handle(int signal)
{
	(void)signal;
}

static void child(const char *how)
{
	pthread_t thread;
	if (strcmp(how, "threads") == 0) {
		pthread_barrier_init(&started, NULL, 4);
		for (int i = 0; i < 3; i++)
			pthread_create(&thread, NULL, wait_for_the_end, NULL);
		pthread_barrier_wait(&started);
	} else if (strcmp(how, "leader") == 0) {
		pthread_create(&thread, NULL, outlive, NULL);
		pthread_exit(NULL);
	} else {
		pause();
	}
	_exit(0);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	if (strcmp(argv[1], "signals") == 0) {
		signal(SIGUSR1, handle);
		signal(SIGUSR2, SIG_IGN);
		return kill(getpid(), SIGUSR1) || kill(getpid(), SIGUSR2);
	}
	pid_t pid = fork();
	if (pid == 0)
		child(argv[1]);
	if (strcmp(argv[1], "killed") == 0)
		kill(pid, SIGTERM);
	return wait(NULL) != pid;
}
