/* Files: the one behind an I/O, and those that a process has open. */

/* The architecture defines the other flags, such as O_DIRECT. */
inline int O_ACCMODE = 03;
inline int O_RDONLY = 00;
inline int O_WRONLY = 01;
inline int O_RDWR = 02;
inline int O_CREAT = 0100;
inline int O_EXCL = 0200;
inline int O_NOCTTY = 0400;
inline int O_TRUNC = 01000;
inline int O_APPEND = 02000;
inline int O_NONBLOCK = 04000;
inline int O_NDELAY = 04000;
inline int O_DSYNC = 010000;
inline int O_NOATIME = 01000000;
inline int O_CLOEXEC = 02000000;
inline int O_SYNC = 04010000;
inline int O_PATH = 010000000;
inline int AT_FDCWD = -100;

/* Where there is no file, the strings are a label in angle brackets. */
typedef struct fileinfo {
	string fi_name;		/* the last part of the path */
	string fi_dirname;
	string fi_pathname;
	int64_t fi_offset;	/* of the I/O, or the descriptor's position; else -1 */
	string fi_fs;		/* the type of file system */
	string fi_mount;	/* where it is mounted */
	int fi_oflags;		/* as given to open(), where there is an open file */
	uint64_t fi_id;		/* tells files apart, whatever they are called; 0 if there is no file */
	bytes_t fi_size;	/* its length now */
	string fi_device;	/* the disk or partition that holds it, as dev_statname; or <none> */
} fileinfo_t;

/* A pointer to this is a file reference, which only the __file built-ins can read. */
struct __file {
	char opaque;
};

translator fileinfo_t < struct __file *F > {
	fi_name = __file_name((uint64_t)F);
	fi_dirname = __file_directory((uint64_t)F);
	fi_pathname = __file_path((uint64_t)F);
	fi_offset = __file_offset((uint64_t)F);
	fi_fs = __file_system((uint64_t)F);
	fi_mount = __file_mount((uint64_t)F);
	fi_oflags = __file_flags((uint64_t)F);
	fi_id = __file_id((uint64_t)F);
	fi_size = __file_size((uint64_t)F);
	fi_device = __file_device((uint64_t)F);
};

inline fileinfo_t fds[int fd] = xlate < fileinfo_t > ((struct __file *)__descriptor(fd));
