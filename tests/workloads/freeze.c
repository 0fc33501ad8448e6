// Stops a process, and returns once all its threads have stopped. After `kill -STOP` they run on
// until the first of them gets a CPU. Usage: freeze PID
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int runs(const char *path) {
    char text[256] = "";
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    fread(text, 1, sizeof text - 1, file);
    fclose(file);
    return strstr(text, "State:") && !strstr(text, "State:\tT") && !strstr(text, "State:\tZ");
}

int main(int count, char **arguments) {
    if (count != 2 || atoi(arguments[1]) <= 0 || kill(atoi(arguments[1]), SIGSTOP)) return 1;
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/status", atoi(arguments[1]));
    for (glob_t threads; !glob(pattern, 0, 0, &threads); usleep(5000)) {
        int running = 0;
        for (size_t at = 0; at < threads.gl_pathc; at++) running += runs(threads.gl_pathv[at]);
        globfree(&threads);
        if (!running) return 0;
    }
    return 1;
}
