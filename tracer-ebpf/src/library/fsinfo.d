/* The types of the fsinfo provider's arguments. `OpFact` in providers/fsinfo says what each __fact() is. */

typedef struct fsopinfo {
	string fo_op;		/* read, write, open, close, sync, truncate, rename, remove or stat */
	string fo_route;	/* syscall, io_uring, libaio, splice, sendfile, copy_file_range or mmap */
	bytes_t fo_bytes;	/* moved; or asked for, if the result is unknown */
	int fo_error;		/* the error number, 0 on success, or -1 if the result is unknown */
	int fo_fd;		/* the descriptor, the slot of io_uring's fixed file, or -1 */
	nsec_t fo_start_time;	/* the timestamp of its start; 0 if unknown */
	hrtime_t fo_latency;	/* since the start; -1 if unknown */
	hrtime_t fo_disk_time;	/* the part of that spent waiting for a disk; -1 if unknown */
	bytes_t fo_hit_bytes;	/* of a read: those that the page cache had */
	bytes_t fo_miss_bytes;	/* those read for the first time since they were fetched into it */
	int fo_stored;		/* it is on a file, folder or disk, and not on a socket, pipe or terminal */
	int fo_direct;		/* it bypasses the page cache */
	int fo_code;		/* it is a fault on a program or a library */
	string fo_given;	/* the path as the program gave it, or "" */
	string fo_target;	/* of a rename: the new path */
	pid_t fo_pid;		/* the process that asked for it */
	string fo_execname;
	int fo_selected;	/* that process passes -p, --comm and --cgroup */
} fsopinfo_t;

struct __operation {
	char opaque;
};

inline string __op_name[int kind] = kind == 0 ? "read" : kind == 1 ? "write" : kind == 2 ? "open" :
	kind == 3 ? "close" : kind == 4 ? "sync" : kind == 5 ? "truncate" : kind == 6 ? "rename" :
	kind == 7 ? "remove" : kind == 8 ? "stat" : "unused";

inline string __op_route[int route] = route == 0 ? "syscall" : route == 1 ? "io_uring" :
	route == 2 ? "libaio" : route == 3 ? "splice" : route == 4 ? "sendfile" :
	route == 5 ? "copy_file_range" : route == 6 ? "mmap" : "read-ahead";

translator fsopinfo_t < struct __operation *O > {
	fo_op = __op_name[__fact("op_kind")];
	fo_route = __op_route[__fact("op_route")];
	fo_bytes = __fact("op_bytes");
	fo_error = __fact("op_error");
	fo_fd = __fact("op_descriptor");
	fo_start_time = __fact("op_start");
	fo_latency = __fact("op_start") ? timestamp - __fact("op_start") : -1;
	fo_disk_time = __fact("op_start") ? __fact("op_disk_time") : -1;
	fo_hit_bytes = __fact("op_cached") ? __fact("op_bytes") - __fact("op_missed") : 0;
	fo_miss_bytes = __fact("op_missed");
	fo_stored = __fact("op_stored");
	fo_direct = __fact("op_direct");
	fo_code = __fact("op_code");
	fo_given = __given_name();
	fo_target = __given_path(1);
	fo_pid = __fact("op_pid");
	fo_execname = __name_in_words(__fact("op_name_0"), __fact("op_name_1"));
	fo_selected = __fact("op_selected");
};

/* An operation that takes a path has no open file to describe, and so no known file system. */
translator fileinfo_t < struct __operation *O > {
	fi_name = __fact("op_named") ? basename(__given_path(0)) : __file_name(__fact("op_file"));
	fi_dirname = __fact("op_named") ? dirname(__given_path(0)) : __file_directory(__fact("op_file"));
	fi_pathname = __fact("op_named") ? __given_path(0) : __file_path(__fact("op_file"));
	fi_offset = __fact("op_offset");
	fi_fs = __fact("op_file") == 1 ? "<unknown>" : __file_system(__fact("op_file"));
	fi_mount = __file_mount(__fact("op_file"));
	fi_oflags = __fact("op_flags");
	fi_id = __file_id(__fact("op_data"));
	fi_size = __file_size(__fact("op_data"));
	fi_device = __file_device(__fact("op_data"));
};
