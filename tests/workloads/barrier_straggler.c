/* Four solvers meet at a barrier after each step. Planted: solver-2 has a far
 * larger shard, so everyone waits while it computes (running, solver-2).
 * Decoys: the other solvers, which wait longest, an idle pool and a ticker. */
// cc: -pthread
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { SOLVERS = 4, STEPS = 5, CALLS = 8 };
static pthread_barrier_t start, step, done;

static double ms(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

static void relax(double cpu_ms) {
    double end = ms(CLOCK_THREAD_CPUTIME_ID) + cpu_ms;
    while (ms(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 20000; i++) {}
}

static void *solver(void *arg) {
    char name[16];
    int id = (long)arg;
    snprintf(name, sizeof name, "solver-%d", id % SOLVERS);
    prctl(PR_SET_NAME, name);
    for (;;) {
        pthread_barrier_wait(&start);
        for (int i = 0; i < STEPS; i++) {
            relax(id == 2 ? 30 : 0.5);
            pthread_barrier_wait(&step);
        }
        pthread_barrier_wait(&done);
    }
    return NULL;
}

static void *spare(void *arg) {
    prctl(PR_SET_NAME, "spare");
    for (;;) pause();
    return arg;
}

static void *ticker(void *arg) {
    prctl(PR_SET_NAME, "progress");
    for (;;) usleep(10000);
    return arg;
}

__attribute__((noipa)) void handle(void) {
    pthread_barrier_wait(&start);
    pthread_barrier_wait(&done);
}

int main(void) {
    pthread_t t;
    prctl(PR_SET_NAME, "driver");
    pthread_barrier_init(&start, NULL, SOLVERS + 1);
    pthread_barrier_init(&step, NULL, SOLVERS);
    pthread_barrier_init(&done, NULL, SOLVERS + 1);
    for (long i = 0; i < SOLVERS; i++) pthread_create(&t, NULL, solver, (void *)i);
    for (int i = 0; i < 3; i++) pthread_create(&t, NULL, spare, NULL);
    pthread_create(&t, NULL, ticker, NULL);
    for (int i = 0; i < CALLS; i++) {
        double began = ms(CLOCK_MONOTONIC);
        handle();
        printf("handle %.3f ms\n", ms(CLOCK_MONOTONIC) - began);
    }
    return 0;
}
