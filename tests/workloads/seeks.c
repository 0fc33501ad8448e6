// seeks FILE COUNT: seeks in a new file to 0, 1 ... COUNT - 1, and then to -1, which fails.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int fd = argc == 3 ? open(argv[1], O_CREAT | O_WRONLY, 0600) : -1;
	if (fd < 0 || unlink(argv[1]))
		return 2;
	for (long i = 0; i < atol(argv[2]); i++)
		lseek(fd, i, SEEK_SET);
	return lseek(fd, -1, SEEK_SET) != -1;
}
