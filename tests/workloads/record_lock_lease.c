/* A client asks an epoll loop over a Unix socket, and the loop needs a POSIX
 * record lock. Planted: another process holds that lock while it waits for a
 * timerfd to end its batch (timer, batcher).
 * Decoys: a heartbeat through the loop's eventfd, and a busy bystander. */
// cc: -pthread
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#define MUST(x) do { if (!(x)) err(1, #x); } while (0)
static int table, beat, conn[2], batch[2];

static double ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

static void lock_row(short type) {
    MUST(!fcntl(table, F_SETLKW, &(struct flock){.l_type = type, .l_start = 64, .l_len = 64}));
}

static void batcher(void) {
    prctl(PR_SET_NAME, "batcher");
    close(batch[0]);
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    for (char c; read(batch[1], &c, 1) == 1; lock_row(F_UNLCK)) {
        lock_row(F_WRLCK);
        MUST(write(batch[1], &c, 1) == 1);
        MUST(!timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 150000000}, NULL));
        poll(&(struct pollfd){.fd = timer, .events = POLLIN}, 1, -1);
    }
    _exit(0);
}

static void *loop(void *arg) {
    prctl(PR_SET_NAME, "event-loop");
    int ep = epoll_create1(0);
    epoll_ctl(ep, EPOLL_CTL_ADD, beat, &(struct epoll_event){EPOLLIN, {.fd = beat}});
    epoll_ctl(ep, EPOLL_CTL_ADD, conn[1], &(struct epoll_event){EPOLLIN, {.fd = conn[1]}});
    for (struct epoll_event e;;) {
        char buf[8];
        if (epoll_wait(ep, &e, 1, -1) < 1) continue;
        MUST(read(e.data.fd, buf, sizeof buf) > 0);
        if (e.data.fd == beat) continue;
        lock_row(F_RDLCK);
        lock_row(F_UNLCK);
        MUST(write(conn[1], buf, 1) == 1);
    }
    return arg;
}

static void *metrics(void *arg) {
    prctl(PR_SET_NAME, "metrics");
    for (;; usleep(15000)) {
        for (double end = ms() + 5; ms() < end;) {}
        eventfd_write(beat, 1);
    }
    return arg;
}

static void ask(int fd) {
    char c = '?';
    MUST(write(fd, &c, 1) == 1 && read(fd, &c, 1) == 1);
}

__attribute__((noipa)) void handle(void) { ask(conn[0]); }

int main(void) {
    pthread_t t;
    prctl(PR_SET_NAME, "client");
    MUST((table = open("record_lock_lease.db", O_RDWR | O_CREAT, 0600)) >= 0);
    unlink("record_lock_lease.db");
    MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, batch) && !socketpair(AF_UNIX, SOCK_STREAM, 0, conn));
    pid_t child = fork();
    MUST(child >= 0);
    if (!child) batcher();
    beat = eventfd(0, 0);
    pthread_create(&t, NULL, loop, NULL);
    pthread_create(&t, NULL, metrics, NULL);
    for (int i = 0; i < 8; i++) {
        ask(batch[0]); /* Returns once the batcher has the lock. */
        double began = ms();
        handle();
        printf("handle %.3f ms\n", ms() - began);
    }
    close(batch[0]);
    return waitpid(child, NULL, 0) != child;
}
