// errors [spin | exec]: makes system calls that fail in known ways, and calls functions in between.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

__attribute__((noipa)) void after_call(void) { __asm__ volatile("nop"); }

__attribute__((noipa)) void spin(void) {
    for (volatile long turn = 0; turn < 1L << 34; turn++) {
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "exec")) {
        int null = open("/dev/null", O_WRONLY);
        execv("/", argv);
        return write(null, "x", 1) != 1;
    }
    if (!chdir("/no/such/folder"))
        return 1;
    if (!strcmp(mode, "spin"))
        spin();
    after_call();
    getpgid(0);
    after_call();
    close(-1);
    after_call();
    getpgid(0);
    getpgid(0);
    return 0;
}
