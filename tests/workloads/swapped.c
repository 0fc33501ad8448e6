// Has 256 pages swapped out, and reads them back.
#include <sys/mman.h>

int main(void)
{
	long size = 256 * 4096, sum = 0;
	volatile char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (long at = 0; at < size; at++)
		memory[at] = at * 7 + at / 4096;
	if (madvise((void *)memory, size, MADV_PAGEOUT))
		return 1;
	for (long at = 0; at < size; at += 4096)
		sum += memory[at];
	return sum == 1;
}
