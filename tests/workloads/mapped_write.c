// mapped_write FROM TO: maps the first MiB of FROM, and writes it to TO with direct I/O.
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 1 << 20 };

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	void *pages = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, open(argv[1], O_RDONLY), 0);
	if (write(open(argv[2], O_WRONLY | O_CREAT | O_DIRECT, 0644), pages, SIZE) != SIZE)
		err(1, "%s", argv[2]);
	return 0;
}
