// What the hand-written programs and their loader share.

enum { BUCKETS = 64, RING_BYTES = 16 << 20, CALL_SLOT_BITS = 9, IO_SLOT_BITS = 12 };

struct settings {
	__u32 pid;
	__u32 device; // as the kernel encodes it
	__u32 hash_only; // keep I/O in flight as most tools do
};

struct call_key {
	__u64 comm[2];
	__u32 number;
} __attribute__((packed, aligned(4)));

struct call_slots {
	struct call_slot {
		__u64 comm[2];
		__u64 number;
		__u64 count; // 0 while the slot is free
	} all[1 << CALL_SLOT_BITS];
};

struct io {
	__u64 comm[2];
	__u64 sector;
	__u64 nanoseconds; // the start while in flight, then the latency
	__u32 pid;
	__u32 bytes;
	__u32 operation;
};
