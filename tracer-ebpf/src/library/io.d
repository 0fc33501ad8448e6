/* The io provider's arguments. */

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
	bytes_t b_resid;
	bytes_t b_bufsize;
	caddr_t b_iodone;
	int b_error;
	dev_t b_edev;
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

/* A flush reaches the block layer as a write of nothing. */
inline int __io_kind =
	__io_operation == REQ_OP_READ ? B_READ :
	__io_operation == REQ_OP_DISCARD || __io_operation == REQ_OP_SECURE_ERASE ? B_DISCARD :
	__fact("bytes") == 0 ? B_FLUSH : B_WRITE;

/* Read-ahead, and writes that no thread is waiting for. */
inline int __io_async = __io_operation == REQ_OP_READ ?
	__fact("flags") >> __REQ_RAHEAD & 1 : ~__fact("flags") >> __REQ_SYNC & 1;

translator bufinfo_t < struct bio *B > {
	b_flags = __io_kind | __io_async * B_ASYNC |
	    (__fact("done") ? B_DONE : B_BUSY) | (__fact("status") != 0) * B_ERROR;
	b_bcount = __fact("bytes");
	b_addr = (caddr_t)B;
	b_lblkno = __fact("sector");
	b_blkno = __fact("sector");
	b_resid = __fact("status") ? __fact("bytes") : 0;
	b_bufsize = __fact("bytes");
	b_iodone = (caddr_t)0;
	b_error = __fact("status") ? EIO : 0;
	b_edev = __fact("device_number");
};

translator devinfo_t < struct block_device *D > {
	dev_major = __fact("device_number") >> 20;
	dev_minor = __fact("device_number") & 0xfffff;
	dev_instance = 0;
	dev_name = stringof(D->bd_disk->disk_name);
	dev_statname = __device_name(D);
	dev_pathname = strjoin("/dev/", __device_name(D));
};
