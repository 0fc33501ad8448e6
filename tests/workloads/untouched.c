// untouched open|exec FILE: opens or runs the path that FILE holds, from a mapping of FILE that
// has never been touched. So the path's page is not resident when the call begins.
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	char *path = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open(argv[2], O_RDONLY), 0);
	if (path == MAP_FAILED)
		return 1;
	if (strcmp(argv[1], "open") == 0)
		syscall(SYS_openat, AT_FDCWD, path, O_RDONLY);
	else
		syscall(SYS_execve, path, argv, NULL);
	return 0;
}
