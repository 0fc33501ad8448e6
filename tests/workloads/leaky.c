// leaky TURNS: four threads each allocate and free that often in every way, and leak known amounts.
// cc: -fno-builtin -fno-optimize-sibling-calls
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#define APART __attribute__((noipa))
// The largest that any kernel has.
#define PAGE (64L << 10)
#define map(pages) mmap(0, (pages) * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)

static void *volatile sink;

APART static void leak_plain(void) { sink = malloc(1000); }
APART static void leak_grown(void *small) { sink = realloc(small, 300000); }
APART static void leak_aligned(void) { posix_memalign((void **)&sink, 256, 77); }

APART static void leak_kept(void)
{
	sink = calloc(3, 11);
	sink = realloc(sink, PTRDIFF_MAX);
}

// Of 1 MiB, it gives back the first 128 KiB and the last 192.
APART static void leak_mapped(void)
{
	char *all = map(16);
	munmap(all, 2 * PAGE);
	munmap(all + 13 * PAGE, 3 * PAGE);
}

// Of 10 pages, the first 2 move away and are freed. A move of the rest onto itself fails.
APART static void leak_rest(void)
{
	char *all = map(10), *rest = all + 2 * PAGE;
	munmap(mremap(all, 2 * PAGE, 20 * PAGE, MREMAP_MAYMOVE), 20 * PAGE);
	mremap(rest, 8 * PAGE, 8 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, rest + PAGE);
}

// Each is given back whole, in pieces that overlap or are out of order.
APART static void free_in_pieces(void)
{
	char *large = map(50 << 8), *small = map(3);
	munmap(large, PAGE), munmap(large, (50 << 8) * PAGE);
	munmap(small + PAGE, PAGE), munmap(small, PAGE), munmap(small + 2 * PAGE, PAGE);

	char *split = map(10), *mover = map(4), *landing = map(8);
	munmap(mremap(split + 5 * PAGE, 5 * PAGE, 100 * PAGE, MREMAP_MAYMOVE), 100 * PAGE), munmap(split, 5 * PAGE);
	mremap(mover, 4 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, landing + PAGE), munmap(landing, 8 * PAGE);
}

APART static void churn(long turn)
{
	void *one = malloc(turn % 500), *two = calloc(2, 40), *three = aligned_alloc(64, 128);
	one = realloc(one, 600 + turn % 900);
	free(one), free(realloc(0, 9)), free(three);
	sink = realloc(two, 0);
	if (turn % 1000 == 0) {
		void *mapped = mmap(0, 5000, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		munmap(mremap(mapped, 5000, 900000, MREMAP_MAYMOVE), 900000);
		free(malloc(64 << 20));
	}
}

static void *work(void *turns)
{
	for (long turn = 0; turn < (long)turns; turn++) {
		churn(turn);
		if (turn % ((long)turns / 10) == 0)
			leak_plain();
	}
	leak_grown(malloc(8)), leak_aligned(), leak_kept(), leak_mapped();
	return 0;
}

int main(int count, char **arguments)
{
	pthread_t threads[4];
	for (int n = 0; n < 4; n++)
		pthread_create(&threads[n], 0, work, (void *)atol(arguments[1]));
	for (int n = 0; n < 4; n++)
		pthread_join(threads[n], 0);
	free_in_pieces(), leak_rest();
	return 0;
}
