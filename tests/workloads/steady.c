// steady ROUNDS: each round faults in 256 pages, computes until it has used 2 ms of CPU time in all,
// and sleeps. The counts are nearly the same in every run, however busy the machine is.
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGES = 256, PAGE = 4096, ROUND_NS = 2000000 };

static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    for (long round = 1; round <= atol(argv[1]); round++) {
        volatile char *pages =
            mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int page = 0; page < PAGES; page++)
            pages[page * PAGE] = 1;
        munmap((void *)pages, PAGES * PAGE);
        while (cpu_ns() < round * ROUND_NS) {
        }
        usleep(100);
    }
    return 0;
}
