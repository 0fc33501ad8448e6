// transfers FILE COPY: writes 1, 2, 4 and 8 bytes to FILE, each by another call, and reads them
// likewise. Then it copies 5 bytes to COPY by sendfile and 6 by copy_file_range, and makes a read
// that fails. FILE is descriptor 10 and COPY is 11.
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static char buffer[8];
	struct iovec four = { buffer, 4 }, eight = { buffer, 8 };
	if (argc != 3)
		return 2;
	int file = dup2(open(argv[1], O_RDWR | O_CREAT, 0644), 10);
	int copy = dup2(open(argv[2], O_WRONLY | O_CREAT, 0644), 11);
	long moved = write(file, buffer, 1);
	moved += pwrite(file, buffer, 2, 0);
	moved += writev(file, &four, 1);
	moved += pwritev(file, &eight, 1, 8);
	lseek(file, 0, SEEK_SET);
	moved += read(file, buffer, 1);
	moved += pread(file, buffer, 2, 0);
	moved += readv(file, &four, 1);
	moved += preadv(file, &eight, 1, 0);
	moved += sendfile(copy, file, NULL, 5);
	moved += copy_file_range(file, NULL, copy, NULL, 6, 0);
	return moved != 41 || read(copy, buffer, 1) != -1;
}
