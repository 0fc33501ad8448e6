// fileio HOW FILE: moves 1 MiB between FILE and its disk, in one of these ways:
//   read, mmap, direct-read      FILE exists, and is dropped from the page cache first
//   write, direct-write          FILE is created, and synced
//   unlinked-write               the same as write, but FILE is unlinked before it is written
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TOTAL = 1 << 20, CHUNK = 1 << 16, PAGE = 4096 };

static char buffer[CHUNK] __attribute__((aligned(PAGE)));

static void must(int succeeded, const char *what)
{
	if (!succeeded)
		err(1, "%s", what);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	const char *how = argv[1], *path = argv[2];
	int writes = strstr(how, "write") != NULL;
	int flags = (writes ? O_WRONLY | O_CREAT : O_RDONLY) | (strstr(how, "direct") ? O_DIRECT : 0);
	int fd = open(path, flags, 0644);
	must(fd >= 0, path);

	// Also for reading: btrfs repeats a direct read whose buffer takes a page fault.
	memset(buffer, 'x', CHUNK);
	if (writes) {
		if (strstr(how, "unlinked"))
			must(unlink(path) == 0, "unlink");
		for (int done = 0; done < TOTAL; done += CHUNK)
			must(write(fd, buffer, CHUNK) == CHUNK, "write");
		must(fsync(fd) == 0, "fsync");
		return 0;
	}

	must(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0, "fadvise");
	if (strcmp(how, "mmap") == 0) {
		volatile char *pages = mmap(NULL, TOTAL, PROT_READ, MAP_SHARED, fd, 0);
		must(pages != MAP_FAILED, "mmap");
		for (int at = 0; at < TOTAL; at += PAGE)
			(void)pages[at];
	} else {
		for (int done = 0; done < TOTAL; done += CHUNK)
			must(read(fd, buffer, CHUNK) == CHUNK, "read");
	}
	return 0;
}
