// emit WORD...: hands values to a probe. An integer N becomes the call getpgid(N), with all 64
// bits in arg0; any other word becomes chdir(WORD), which is expected to fail.
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		char *end;
		long value = strtol(argv[i], &end, 0);
		if (*argv[i] && !*end)
			syscall(SYS_getpgid, value);
		else
			syscall(SYS_chdir, argv[i]);
	}
	return 0;
}
