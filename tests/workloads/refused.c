// Makes 100 calls of openat that seccomp refuses, with a path that it never touches, among 100 of
// getpgid that it allows.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EROFS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	static const char path[1 << 20] = { [1 << 19] = '/' };
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, code });
	for (long n = 0; n < 100; n++)
		if (syscall(SYS_openat, n, path + (1 << 19), 0) != -1 || getpgid(0) < 0)
			return 1;
	return 0;
}
