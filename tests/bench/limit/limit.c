// limit OBJECT JOB PID [DEVICE [hash]]: runs one job of limit.bpf.c until SIGINT, and prints its result.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "limit.h"

static struct bpf_object *object;

static int map(const char *name)
{
	return bpf_object__find_map_fd_by_name(object, name);
}

static __u64 total(int map, const void *key)
{
	int cpus = libbpf_num_possible_cpus();
	__u64 each[cpus], sum = 0;
	if (bpf_map_lookup_elem(map, key, each))
		err(1, "lookup");
	for (int cpu = 0; cpu < cpus; cpu++)
		sum += each[cpu];
	return sum;
}

static int print_io(void *unused, void *record, size_t size)
{
	const struct io *io = record;
	printf("io %.16s %u %u %llu %u %llu\n", (const char *)io->comm, io->pid, io->operation,
	       io->sector, io->bytes, io->nanoseconds);
	return 0;
}

// Adds each CPU's slots to the hash, where the same key may be.
static void empty_slots(void)
{
	int cpus = libbpf_num_possible_cpus(), zero = 0;
	struct call_slots *slots = calloc(cpus, sizeof *slots);
	if (!slots || bpf_map_lookup_elem(map("call_slots"), &zero, slots))
		err(1, "slots");
	for (int cpu = 0; cpu < cpus; cpu++)
		for (struct call_slot *slot = slots[cpu].all; slot < slots[cpu].all + (1 << CALL_SLOT_BITS); slot++) {
			if (!slot->count)
				continue;
			struct call_key key = { { slot->comm[0], slot->comm[1] }, slot->number };
			__u64 each[cpus];
			memset(each, 0, sizeof each);
			bpf_map_lookup_elem(map("calls"), &key, each);
			each[cpu] += slot->count;
			if (bpf_map_update_elem(map("calls"), &key, each, BPF_ANY))
				err(1, "update");
		}
	free(slots);
}

static void print_maps(void)
{
	empty_slots();
	struct call_key key, *previous = NULL;
	for (; bpf_map_get_next_key(map("calls"), previous, &key) == 0; previous = &key)
		printf("%.16s %u %llu\n", (const char *)&key, key.number, total(map("calls"), &key));
	for (__u32 bucket = 0; bucket < BUCKETS; bucket++)
		printf("bucket %u %llu\n", bucket, total(map("histogram"), &bucket));
}

int main(int argc, char **argv)
{
	if (argc < 4)
		return 2;
	const char *job = argv[2];
	struct settings settings = { .pid = atoi(argv[3]), .hash_only = argc > 5 };
	struct stat device;
	if (argc > 4 && stat(argv[4], &device) == 0)
		settings.device = major(device.st_rdev) << 20 | minor(device.st_rdev);

	sigset_t stop;
	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigprocmask(SIG_BLOCK, &stop, NULL);

	if (!(object = bpf_object__open(argv[1])))
		err(1, "%s", argv[1]);
	struct bpf_program *program;
	bpf_object__for_each_program(program, object)
		bpf_program__set_autoload(program, !strncmp(bpf_program__name(program), job, strlen(job)));
	struct bpf_map *constants = bpf_object__find_map_by_name(object, ".rodata");
	if (bpf_map__set_initial_value(constants, &settings, sizeof settings) || bpf_object__load(object))
		err(1, "load");
	int attached = 0;
	bpf_object__for_each_program(program, object) {
		if (!bpf_program__autoload(program))
			continue;
		if (!bpf_program__attach(program))
			err(1, "attach");
		attached++;
	}
	if (!attached)
		errx(1, "no job is called %s", job);

	struct ring_buffer *ring = ring_buffer__new(map("finished"), print_io, NULL, NULL);
	if (!ring)
		err(1, "ring");
	for (int signal = 0; signal != SIGINT; ring_buffer__consume(ring))
		signal = sigtimedwait(&stop, NULL, &(struct timespec){ .tv_nsec = 50000000 });
	print_maps();
	return 0;
}
