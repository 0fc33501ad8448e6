// Keeps the start of a file in memory while a command runs, as some machines reclaim pages at any
// time. Usage: pin FILE BYTES COMMAND...
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    if (count < 4) return 2;
    size_t size = atol(arguments[2]);
    void *start = mmap(0, size, PROT_READ, MAP_SHARED, open(arguments[1], O_RDONLY | O_CLOEXEC), 0);
    if (madvise(start, size, MADV_RANDOM) || mlock(start, size)) {
        perror("pin");
        return 1;
    }
    int status = 1;
    if (!fork()) _exit(execvp(arguments[3], arguments + 3));
    wait(&status);
    return status != 0;
}
