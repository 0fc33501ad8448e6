// family WHAT: calls `family_work` 100 times from somewhere other than a lasting first thread.
// If standard input is a pipe, it first says "ready" and waits for a line.
// cc liblate.so: -shared -fPIC -DLIBRARY
// cc: -pthread -Wl,-rpath,$ORIGIN
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

#ifdef LIBRARY
KEPT long late_work(long n) { return n + 1; }
KEPT long late_sleep(long seconds) { return sleep(seconds) + 1; }
__attribute__((constructor)) static void first(void) { late_work(0); }
#else
KEPT long family_work(long n) { return n + 1; }

static void await(void)
{
	struct stat input;
	if (!fstat(0, &input) && S_ISFIFO(input.st_mode) && write(1, "ready\n", 6) == 6)
		getchar();
}

static void work(long (*function)(long))
{
	for (long n = 0; n < 100; n++)
		function(n);
}

static void *orphan(void *waits)
{
	usleep(500000);
	if (waits)
		await();
	work(family_work);
	return 0;
}

int main(int argc, char **argv)
{
	const char *what = argc > 1 ? argv[1] : "";
	if (!strcmp(what, "orphan")) {
		pthread_t thread;
		pthread_create(&thread, 0, orphan, argv);
		pthread_exit(0);
	}
	await();
	if (!strcmp(what, "fork")) {
		if (fork())
			wait(0);
		work(family_work);
	} else if (!strcmp(what, "plugin") || !strcmp(what, "sleeper")) {
		void *library = dlopen("liblate.so", RTLD_NOW);
		if (argc > 2)
			usleep(1000000);
		family_work(0);
		work(dlsym(library, what[0] == 'p' ? "late_work" : "late_sleep"));
	}
	return 0;
}
#endif
