/* A request goes by a shared semaphore to a worker process, which answers with
 * a signal. Planted: the worker is niced and pinned to the CPU of a compactor,
 * so it mostly waits for that CPU (runnable, thumbnailer).
 * Decoys: an idle pool on another semaphore, and a watchdog's timer. */
// cc: -pthread
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#define MUST(x) do { if (!(x)) err(1, #x); } while (0)
static sem_t *jobs, uploads;
static sigset_t reply;

static double ms(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

static void compute(double cpu_ms) {
    double end = ms(CLOCK_THREAD_CPUTIME_ID) + cpu_ms;
    while (ms(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 20000; i++) {}
}

static void *compactor(void *arg) {
    prctl(PR_SET_NAME, "compactor");
    for (;;) compute(100);
    return arg;
}

static void worker(void) {
    pthread_t t;
    cpu_set_t one;
    prctl(PR_SET_NAME, "thumbnailer");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    MUST(!sched_setaffinity(0, sizeof one, &one));
    pthread_create(&t, NULL, compactor, NULL); /* Inherits the CPU, before the nice. */
    MUST(!setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 10));
    for (;;) {
        if (sem_wait(jobs)) continue;
        compute(16);
        kill(getppid(), SIGUSR1);
    }
}

static void *uploader(void *arg) {
    prctl(PR_SET_NAME, "uploader");
    for (;;) sem_wait(&uploads);
    return arg;
}

static void *watchdog(void *arg) {
    prctl(PR_SET_NAME, "watchdog");
    for (;;) usleep(20000);
    return arg;
}

__attribute__((noipa)) void handle(void) {
    int sig;
    sem_post(jobs);
    sigwait(&reply, &sig);
}

int main(void) {
    pthread_t t;
    prctl(PR_SET_NAME, "frontend");
    sigemptyset(&reply);
    sigaddset(&reply, SIGUSR1);
    sigprocmask(SIG_BLOCK, &reply, NULL);
    jobs = mmap(NULL, sizeof *jobs, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(jobs != MAP_FAILED && !sem_init(jobs, 1, 0) && !sem_init(&uploads, 0, 0));
    pid_t child = fork();
    MUST(child >= 0);
    if (!child) worker();
    for (int i = 0; i < 3; i++) pthread_create(&t, NULL, uploader, NULL);
    pthread_create(&t, NULL, watchdog, NULL);
    for (int i = 0; i < 8; i++) {
        double began = ms(CLOCK_MONOTONIC);
        handle();
        printf("handle %.3f ms\n", ms(CLOCK_MONOTONIC) - began);
    }
    kill(child, SIGTERM);
    return waitpid(child, NULL, 0) != child;
}
