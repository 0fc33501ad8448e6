/* The types of the io provider's arguments. `IoFact` in providers/io says what each __fact() is. */

inline int B_BUSY = 0x1;
inline int B_DONE = 0x2;
inline int B_ERROR = 0x4;
inline int B_PAGEIO = 0x10;
inline int B_PHYS = 0x20;
inline int B_READ = 0x40;
inline int B_WRITE = 0x100;
inline int B_ASYNC = 0x400;
inline int B_FLUSH = 0x10000;
inline int B_DISCARD = 0x20000;

typedef struct bufinfo {
	int b_flags;
	bytes_t b_bcount;
	caddr_t b_addr;		/* the bio: the same at start and done */
	uint64_t b_lblkno;
	uint64_t b_blkno;	/* in 512-byte sectors from the start of the disk */
	bytes_t b_resid;	/* not moved: after an error, or so far if it is unfinished */
	bytes_t b_bufsize;
	caddr_t b_iodone;
	int b_error;
	dev_t b_edev;

	string b_op;		/* read, write, flush, discard or other */
	nsec_t b_start_time;	/* the timestamp of its start; 0 in `start` itself */
	nsec_t b_latency;	/* since the start */
	nsec_t b_queue_time;	/* at done: the part before the driver took it */
	nsec_t b_device_time;	/* at done: the rest */
	hrtime_t b_throttle_time;	/* of the queue time, how long a cgroup's limit held it; -1 if unknown */
	string b_cgroup;	/* the cgroup that the kernel charges it to */
	pid_t b_pid;		/* the process that asked for it */
	string b_execname;
	pid_t b_owner_pid;	/* for writeback, who dirtied the data; else the same */
	string b_owner;
	int b_passed_down;	/* submitted by a device stacked on this one, such as LVM or RAID */
	int b_selected;		/* it passes -p, --comm, --cgroup and --device */
	int b_duplicate;	/* passed down, so a total counts it already; never with --device */
	int b_metadata;		/* it is for a file system's journal or its own structures */
	int b_zeroes;		/* a discard that zeroes or erases, which the kernel counts as a write */
} bufinfo_t;

typedef struct devinfo {
	int dev_major;
	int dev_minor;
	int dev_instance;
	string dev_name;	/* the disk: nvme0n1 */
	string dev_statname;	/* the disk or partition: nvme0n1p2 */
	string dev_pathname;
} devinfo_t;

inline int __io_operation = __fact("flags") & 0xff;

/* `NoPath::Metadata` */
inline int __io_metadata = 2;

/* A flush reaches the block layer as a write of nothing. Zeroing a range moves no data. */
inline int __io_kind =
	__io_operation == REQ_OP_READ ? B_READ :
	__io_operation == REQ_OP_DISCARD || __io_operation == REQ_OP_SECURE_ERASE ? B_DISCARD :
	__io_operation == REQ_OP_WRITE_ZEROES ? B_DISCARD :
	__fact("bytes") ? B_WRITE :
	__io_operation == REQ_OP_WRITE ? B_FLUSH : 0;

inline string __io_name[int kind] = kind == B_READ ? "read" : kind == B_WRITE ? "write" :
	kind == B_FLUSH ? "flush" : kind == B_DISCARD ? "discard" : "other";

/* Read-ahead, and writes that no thread is waiting for. */
inline int __io_async = __io_operation == REQ_OP_READ ?
	__fact("flags") >> __REQ_RAHEAD & 1 : ~__fact("flags") >> __REQ_SYNC & 1;

/* A driver that takes bios, and an empty flush, have no time in a queue. */
inline nsec_t __io_issued = __fact("issue_time") > __fact("start_time") ?
	__fact("issue_time") : __fact("start_time");

translator bufinfo_t < struct bio *B > {
	b_flags = !B ? 0 : __io_kind | __io_async * B_ASYNC | __fact("route") |
	    (__fact("done") ? B_DONE : B_BUSY) | (__fact("error") != 0) * B_ERROR;
	b_bcount = __fact("bytes");
	b_addr = (caddr_t)B;
	b_lblkno = __fact("sector");
	b_blkno = __fact("sector");
	b_resid = __fact("error") ? __fact("bytes") : __fact("short");
	b_bufsize = __fact("bytes");
	b_iodone = (caddr_t)0;
	b_error = __fact("error");
	b_edev = __fact("device_number");

	b_op = __io_name[__io_kind];
	b_start_time = __fact("start_time");
	b_latency = __fact("start_time") ? timestamp - __fact("start_time") : 0;
	b_queue_time = __fact("done") ? __io_issued - __fact("start_time") : 0;
	b_device_time = __fact("done") ? timestamp - __io_issued : 0;
	b_throttle_time = __fact("release_time") > 0 ?
	    __fact("release_time") - __fact("start_time") : __fact("release_time");
	b_cgroup = __cgroup_path(__fact("cgroup"));
	b_pid = __fact("issuer_pid");
	b_execname = __name_in_words(__fact("issuer_name_0"), __fact("issuer_name_1"));
	b_owner_pid = __fact("owner_pid");
	b_owner = __name_in_words(__fact("owner_name_0"), __fact("owner_name_1"));
	b_passed_down = __fact("passed_down");
	b_selected = __fact("on_device") &&
	    (__fact("issuer_selected") || __fact("owner_selected") || __fact("in_cgroup"));
	b_duplicate = __fact("duplicate");
	b_metadata = __fact("file") == __io_metadata;
	b_zeroes = __io_operation == REQ_OP_WRITE_ZEROES || __io_operation == REQ_OP_SECURE_ERASE;
};

inline string __io_no_device = __fact("device_number") ? "nfs" : "<none>";

translator devinfo_t < struct block_device *D > {
	dev_major = getmajor(__fact("device_number"));
	dev_minor = getminor(__fact("device_number"));
	dev_instance = 0;
	dev_name = D ? stringof(D->bd_disk->disk_name) : __io_no_device;
	dev_statname = D ? __device_name(D) : __io_no_device;
	dev_pathname = D ? strjoin("/dev/", __device_name(D)) : __io_no_device;
};
