// arguments TEXT [A B C D E]...: for each five integers, the call getpgid(A, B, C, D, E, TEXT).
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (int i = 2; i + 5 <= argc; i += 5) {
		long n[5];
		for (int j = 0; j < 5; j++)
			n[j] = strtol(argv[i + j], NULL, 0);
		syscall(SYS_getpgid, n[0], n[1], n[2], n[3], n[4], argv[1]);
	}
	return 0;
}
