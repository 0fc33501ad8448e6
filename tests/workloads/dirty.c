// dirty FOLDER COUNT: writes a byte to each of COUNT new files, and then syncs them all.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc != 3 || chdir(argv[1]))
		return 2;
	for (int n = 0; n < atoi(argv[2]); n++) {
		char path[32];
		sprintf(path, "%d", n / 1000);
		if (n % 1000 == 0)
			mkdir(path, 0755);
		sprintf(path, "%d/%d", n / 1000, n);
		int file = open(path, O_CREAT | O_WRONLY, 0644);
		if (write(file, "x", 1) != 1 || close(file))
			return 1;
	}
	return syncfs(open(".", O_RDONLY));
}
