// remaps SEED CALLS: maps, unmaps and remaps random ranges of pages, and then prints what each
// function has left mapped. Many of the calls fail, or cover several mappings and holes.
// cc: -fno-optimize-sibling-calls
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE)
enum { PAGES = 4096, LONGEST = 12, FUNCTIONS = 3 };

static char *const base = (char *)(16L << 30);
static long page;
// The allocation that each page belongs to, or 0. Its remainder is the function that made it.
static long owner[PAGES + 2 * LONGEST];

APART static void *first(long at, long pages) { return mmap(base + at * page, pages * page, PROT_READ, FLAGS, -1, 0); }
APART static void *second(long at, long pages) { return mmap(base + at * page, pages * page, PROT_READ, FLAGS, -1, 0); }
APART static void *remap(long at, long pages, long wanted, int flags, long to)
{
	return mremap(base + at * page, pages * page, wanted * page, flags, base + to * page);
}

static void fill(long at, long pages, long with)
{
	while (pages--)
		owner[at++] = with;
}

static long mapped(long at, long pages) { return pages ? !!owner[at] + mapped(at + 1, pages - 1) : 0; }

int main(int count, char **arguments)
{
	page = getpagesize();
	srand(atoi(arguments[1]));
	setbuf(stdout, 0);
	free(strdup(""));
	for (long call = 1; call <= atol(arguments[2]); call++) {
		long at = rand() % PAGES, to = rand() % PAGES, pages = 1 + rand() % LONGEST, wanted = 1 + rand() % LONGEST;
		long kind = rand() % 8, name = call * FUNCTIONS, old[LONGEST];
		if (kind < 2) {
			if ((kind ? second : first)(at, pages) != MAP_FAILED)
				fill(at, pages, name + kind);
			continue;
		}
		if (kind == 2) {
			// Some are refused, as not aligned or as too long.
			if (!munmap(base + at * page + (wanted == 1), wanted == 2 ? 1L << 60 : pages * page))
				fill(at, pages, 0);
			continue;
		}
		int flags = kind < 5 ? 0 : MREMAP_MAYMOVE | MREMAP_FIXED | (kind == 7 ? MREMAP_DONTUNMAP : 0);
		if (kind > 5)
			wanted = pages;
		if (kind == 3)
			wanted = (long[]){ 0, -1, 1L << 40 }[wanted % 3];
		// A move that fails may have unmapped its destination, or the end of its source.
		if (flags && (mapped(to, wanted) || wanted < pages))
			continue;
		// As its help says, memleak counts the holes in such a copy.
		if (kind == 7 && mapped(at, pages) < pages)
			continue;
		if (!flags)
			to = at;
		if (remap(at, pages, wanted, flags, to) == MAP_FAILED)
			continue;
		memcpy(old, owner + at, pages * sizeof *old);
		if (kind != 7)
			fill(at, pages, 0);
		if (wanted > pages || kind == 7)
			fill(to, wanted, name + 2);
		else
			memcpy(owner + to, old, wanted * sizeof *old);
	}
	long pages[FUNCTIONS] = {}, runs[FUNCTIONS] = {};
	for (long at = 0; at < PAGES + LONGEST; at++) {
		unsigned char resident;
		if (!owner[at] != !!mincore(base + at * page, page, &resident))
			return fprintf(stderr, "the kernel differs at page %ld\n", at), 1;
		if (owner[at])
			pages[owner[at] % FUNCTIONS]++, runs[owner[at] % FUNCTIONS] += !at || owner[at - 1] != owner[at];
	}
	for (int n = 0; n < FUNCTIONS; n++) {
		const char *name = (const char *[]){ "first", "second", "remap" }[n];
		printf("live_bytes %s %ld\nallocations %s %ld\n", name, pages[n] * page, name, runs[n]);
	}
	return 0;
}
