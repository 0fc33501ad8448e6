// decoded: after getpgid(0), makes one of each kind of call that dtruss decodes.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void)
{
	close(3);
	getpgid(0);
	int file = open("made", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0640);
	pwrite(file, "hello", 5, 4096);
	mmap((void *)0x200000000, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
	close(file);
	close(file);
	rename("absent", "other");
	syscall(SYS_openat, AT_FDCWD, 1L, O_RDONLY);
	kill(getpid(), SIGWINCH);
	usleep(200000);
	_exit(7);
}
