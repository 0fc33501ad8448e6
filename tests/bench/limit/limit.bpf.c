// The limit: each job of the benchmark, written by hand to cost as little as it can.
// The loader enables the programs whose names begin with the job's.
#include <asm/unistd.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "limit.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Only the members in use; libbpf finds their offsets in the kernel's BTF.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct { int tgid; char comm[16]; };
struct pt_regs { unsigned long orig_ax; };
struct block_device { __u32 bd_dev; };
struct bvec_iter { __u64 bi_sector; unsigned int bi_size; };
struct bio {
	struct bio *bi_next;
	struct block_device *bi_bdev;
	unsigned int bi_opf;
	struct bvec_iter bi_iter;
};
struct request { struct bio *bio; };
#pragma clang attribute pop

// Read-only, so that the verifier folds them into the code.
const volatile struct settings settings;

#define MAP(name, kind, entries, flags, key_type, value_type) \
	struct { \
		__uint(type, BPF_MAP_TYPE_##kind); \
		__uint(max_entries, entries); \
		__uint(map_flags, flags); \
		__type(key, key_type); \
		__type(value, value_type); \
	} name SEC(".maps")

MAP(call_slots, PERCPU_ARRAY, 1, 0, __u32, struct call_slots);
MAP(calls, PERCPU_HASH, 16384, 0, struct call_key, __u64);
MAP(entered, TASK_STORAGE, 0, BPF_F_NO_PREALLOC, int, __u64);
MAP(histogram, PERCPU_ARRAY, BUCKETS, 0, __u32, __u64);
MAP(in_flight, HASH, 16384, 0, __u64, struct io);
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_BYTES);
} finished SEC(".maps");

// The kernel's hashes are slow, so a key goes in the slot that one multiplication picks, and in a
// hash only if another key has that slot.
#define SLOT_OF(word, bits) ((__u64)(word) * 0x9e3779b97f4a7c15 >> (64 - (bits)))

static struct {
	__u64 bio;
	struct io io;
} __attribute__((aligned(64))) io_slots[1 << IO_SLOT_BITS];

// The kernel pads a name with zeros, so two loads fetch it.
static __always_inline void copy_comm(__u64 to[2], struct task_struct *task)
{
	__u64 *from = (__u64 *)task->comm;
	to[0] = from[0];
	to[1] = from[1];
}

SEC("raw_tp/sys_enter")
int empty_enter(void *context)
{
	return 0;
}

SEC("tp_btf/sys_enter")
int BPF_PROG(count_enter, struct pt_regs *regs, long number)
{
	struct call_key key __attribute__((aligned(8)));
	copy_comm(__builtin_assume_aligned(&key, 8), bpf_get_current_task_btf());
	key.number = number;
	__u32 zero = 0;
	struct call_slots *slots = bpf_map_lookup_elem(&call_slots, &zero);
	if (!slots)
		return 0;
	struct call_slot *slot = &slots->all[SLOT_OF(key.comm[0] + key.comm[1] + number, CALL_SLOT_BITS)];
	if (__builtin_expect(!slot->count, 0))
		*slot = (struct call_slot){ { key.comm[0], key.comm[1] }, number };
	if (slot->comm[0] == key.comm[0] && slot->comm[1] == key.comm[1] && slot->number == number) {
		slot->count++;
		return 0;
	}
	__u64 one = 1, *count = bpf_map_lookup_elem(&calls, &key);
	if (count)
		++*count;
	else
		bpf_map_update_elem(&calls, &key, &one, BPF_ANY);
	return 0;
}

SEC("tp_btf/sys_enter")
int BPF_PROG(latency_enter, struct pt_regs *regs, long number)
{
	if (number != __NR_getpgid)
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();
	if (task->tgid != settings.pid)
		return 0;
	__u64 *at = bpf_task_storage_get(&entered, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (at)
		*at = bpf_ktime_get_ns();
	return 0;
}

static __always_inline __u32 log2_floor(__u64 value)
{
	__u32 log = 0;
#pragma unroll
	for (int shift = 32; shift; shift /= 2)
		if (value >> shift) {
			value >>= shift;
			log += shift;
		}
	return log;
}

SEC("tp_btf/sys_exit")
int BPF_PROG(latency_exit, struct pt_regs *regs)
{
	if (regs->orig_ax != __NR_getpgid)
		return 0;
	__u64 *at = bpf_task_storage_get(&entered, bpf_get_current_task_btf(), 0, 0);
	if (!at || !*at)
		return 0;
	__u32 bucket = log2_floor(bpf_ktime_get_ns() - *at);
	*at = 0;
	__u64 *count = bpf_map_lookup_elem(&histogram, &bucket);
	if (count)
		++*count;
	return 0;
}

// The verifier forbids arithmetic on a pointer, until it has been through this instruction.
static __always_inline __u64 address_of(void *pointer)
{
	__u64 number = (__u64)pointer;
	asm("%0 = le64 %0" : "+r"(number));
	return number;
}

static __always_inline void describe(struct io *io, struct bio *bio)
{
	struct task_struct *task = bpf_get_current_task_btf();
	copy_comm(io->comm, task);
	io->pid = task->tgid;
	io->sector = bio->bi_iter.bi_sector;
	io->bytes = bio->bi_iter.bi_size;
	io->operation = bio->bi_opf & 0xff;
	io->nanoseconds = bpf_ktime_get_ns();
}

SEC("tp_btf/block_bio_queue")
int BPF_PROG(iosnoop_queue, struct bio *bio)
{
	if (bio->bi_bdev->bd_dev != settings.device)
		return 0;
	__u64 key = address_of(bio);
	typeof(&io_slots[0]) slot = &io_slots[SLOT_OF(key, IO_SLOT_BITS)];
	if (!settings.hash_only && __sync_val_compare_and_swap(&slot->bio, 0, key) == 0) {
		describe(&slot->io, bio);
		return 0;
	}
	struct io io;
	__builtin_memset(&io, 0, sizeof io);
	describe(&io, bio);
	bpf_map_update_elem(&in_flight, &key, &io, BPF_ANY);
	return 0;
}

// The loader reads on a timer, which is cheaper than being woken.
static __always_inline void report(struct io *io, __u64 now)
{
	io->nanoseconds = now - io->nanoseconds;
	bpf_ringbuf_output(&finished, io, sizeof *io, BPF_RB_NO_WAKEUP);
}

SEC("tp_btf/block_rq_complete")
int BPF_PROG(iosnoop_complete, struct request *request)
{
	struct bio *bio = request->bio;
	if (!bio || bio->bi_bdev->bd_dev != settings.device)
		return 0;
	__u64 now = bpf_ktime_get_ns();
	for (int merged = 0; bio && merged < 256; merged++, bio = bio->bi_next) {
		__u64 key = address_of(bio);
		typeof(&io_slots[0]) slot = &io_slots[SLOT_OF(key, IO_SLOT_BITS)];
		if (!settings.hash_only && slot->bio == key) {
			report(&slot->io, now);
			slot->bio = 0;
			continue;
		}
		struct io *io = bpf_map_lookup_elem(&in_flight, &key);
		if (io) {
			report(io, now);
			bpf_map_delete_elem(&in_flight, &key);
		}
	}
	return 0;
}
