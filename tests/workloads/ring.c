// Does file operations through io_uring, in the current folder. Usage: ring SCENE
#include <fcntl.h>
#include <linux/io_uring.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int ring;
static struct io_uring_params layout;
static char *queues;
static struct io_uring_sqe *requests;
static unsigned queued;
static char data[65536];

#define WORD(offset) (*(volatile unsigned *)(queues + layout.offset))

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void set_up(unsigned entries) {
    ring = syscall(SYS_io_uring_setup, entries, &layout);
    require(ring >= 0, "io_uring_setup");
    size_t size = layout.sq_off.array + 4 * entries;
    queues = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    requests = mmap(0, entries * sizeof *requests, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    int slots[4] = {-1, -1, -1, -1};
    require(!syscall(SYS_io_uring_register, ring, IORING_REGISTER_FILES, slots, 4), "register");
}

static struct io_uring_sqe *add(int opcode, int fd, const void *address, unsigned length, uint64_t offset) {
    static uint64_t serial;
    unsigned index = (WORD(sq_off.tail) + queued++) & WORD(sq_off.ring_mask);
    ((unsigned *)(queues + layout.sq_off.array))[index] = index;
    requests[index] = (struct io_uring_sqe){
        .opcode = opcode, .fd = fd, .addr = (uintptr_t)address, .len = length, .off = offset, .user_data = ++serial};
    return &requests[index];
}

static void submit(void) {
    __sync_synchronize();
    WORD(sq_off.tail) += queued;
    require(syscall(SYS_io_uring_enter, ring, queued, 0, 0, 0, 0) == queued, "submit");
    queued = 0;
}

// Submits, waits for this many completions, and returns the result of the last.
static int run(int count) {
    int result = 0;
    submit();
    while (count--) {
        syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS, 0, 0);
        struct io_uring_cqe *all = (void *)(queues + layout.cq_off.cqes);
        result = all[WORD(cq_off.head) & WORD(cq_off.ring_mask)].res;
        WORD(cq_off.head)++;
    }
    return result;
}

static int create(const char *name, int size) {
    int fd = open(name, O_RDWR | O_CREAT, 0600);
    require(fd >= 0 && !ftruncate(fd, size), name);
    return fd;
}

static void names(void) {
    struct statx status;
    add(IORING_OP_OPENAT, AT_FDCWD, "made", 0600, 0)->open_flags = O_CREAT | O_RDWR;
    int fd = run(1);
    add(IORING_OP_WRITE, fd, data, 100, 7), run(1);
    add(IORING_OP_FSYNC, fd, 0, 0, 0), run(1);
    add(IORING_OP_CLOSE, fd, 0, 0, 0), run(1);
    add(IORING_OP_OPENAT, AT_FDCWD, "./absent", 0, 0), run(1);
    add(IORING_OP_STATX, AT_FDCWD, "made", STATX_SIZE, (uintptr_t)&status), run(1);
    add(IORING_OP_RENAMEAT, AT_FDCWD, "made", AT_FDCWD, (uintptr_t) "moved"), run(1);
    add(IORING_OP_UNLINKAT, AT_FDCWD, "moved", 0, 0), run(1);
}

// The file never has a descriptor. The second chain stops at its short read.
static void linked(void) {
    close(create("file", 5000));
    struct io_uring_sqe *open = add(IORING_OP_OPENAT, AT_FDCWD, "file", 0, 0);
    open->file_index = 3, open->flags = IOSQE_IO_LINK;
    add(IORING_OP_READ, 2, data, 1000, -1)->flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK;
    add(IORING_OP_READ, 2, data, 2000, -1)->flags = IOSQE_FIXED_FILE;
    run(3);
    add(IORING_OP_READ, 2, data, 3000, 4000)->flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK;
    add(IORING_OP_READ, 2, data, 10, 0)->flags = IOSQE_FIXED_FILE;
    run(2);
    add(IORING_OP_CLOSE, 0, 0, 0, 0)->file_index = 3, run(1);
}

static void silent(int fails) {
    int fd = create("file", 5000);
    struct iovec vectors[] = {{data, 30}, {data, 12}};
    for (int turn = 0; turn < 3; turn++) {
        add(IORING_OP_WRITEV, fd, vectors, 2, 64)->flags = IOSQE_CQE_SKIP_SUCCESS | IOSQE_IO_LINK;
        add(IORING_OP_READ, fd, data, 5, 0), run(1);
    }
    if (fails) add(IORING_OP_READ, fd, data, 9000, 0)->flags = IOSQE_CQE_SKIP_SUCCESS, run(1);
}

static void spliced(void) {
    int from = create("from", 5000), to = create("to", 0), ends[2];
    require(!pipe(ends), "pipe");
    struct io_uring_sqe *request = add(IORING_OP_SPLICE, ends[1], (void *)100, 300, -1);
    request->splice_fd_in = from, run(1);
    add(IORING_OP_SPLICE, to, (void *)-1, 300, 50)->splice_fd_in = ends[0], run(1);
}

// Three times more completions than the ring holds.
static void overflow(void) {
    int fd = create("file", 5000);
    for (int batch = 0; batch < 6; batch++) {
        for (int n = 0; n < 8; n++) add(IORING_OP_READ, fd, data, 10, 0);
        submit();
    }
    run(48);
}

// Two batches of a thousand leave room for only 48 of the third.
static void overflow_far(void) {
    int fd = create("file", 5000);
    for (int batch = 0; batch < 3; batch++) {
        for (int n = 0; n < 1000; n++) add(IORING_OP_READ, fd, data, 10, 0);
        submit();
    }
    run(3000);
}

static void together(void) {
    int fd = create("file", 0);
    require(pwrite(fd, data, 5000, 0) == 5000, "pwrite");
    for (int n = 0; n < 3; n++) add(IORING_OP_READ, fd, data, 1000, -1);
    run(3);
}

static void go_on(int signal) { (void)signal; }

// One request receives three datagrams. With `pauses`, they are sent only after SIGUSR1.
static void multishot(int opcode, int pauses) {
    int ends[2];
    struct msghdr header = {.msg_namelen = 16};
    require(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), "socketpair");
    add(IORING_OP_PROVIDE_BUFFERS, 8, data, 1024, 0), run(1);
    if (!pauses) add(IORING_OP_SEND, ends[1], data, 100, 0), run(1);
    struct io_uring_sqe *request = add(opcode, ends[0], opcode == IORING_OP_RECVMSG ? &header : 0, 0, 0);
    request->flags = IOSQE_BUFFER_SELECT, request->ioprio = IORING_RECV_MULTISHOT;
    run(!pauses);
    if (pauses) {
        signal(SIGUSR1, go_on);
        close(create("ready", 0));
        pause();
        add(IORING_OP_SEND, ends[1], data, 100, 0), run(2);
    }
    add(IORING_OP_SEND, ends[1], data, 200, 0), run(2);
    add(IORING_OP_SEND, ends[1], data, 300, 0), run(2);
}

static void hang(void) {
    int ends[2];
    require(!pipe(ends), "pipe");
    add(IORING_OP_READ, ends[0], data, 10, 0), run(1);
}

int main(int count, char **arguments) {
    const char *scene = count == 2 ? arguments[1] : "";
    set_up(strcmp(scene, "overflow-far") ? 8 : 1024);
    // Tests show what comes after this.
    syscall(SYS_getpgid, 0);
    if (!strcmp(scene, "names")) names();
    else if (!strcmp(scene, "linked")) linked();
    else if (!strcmp(scene, "silent")) silent(0);
    else if (!strcmp(scene, "silent-short")) silent(1);
    else if (!strcmp(scene, "splice")) spliced();
    else if (!strcmp(scene, "overflow")) overflow();
    else if (!strcmp(scene, "overflow-far")) overflow_far();
    else if (!strcmp(scene, "together")) together();
    else if (!strcmp(scene, "recv")) multishot(IORING_OP_RECV, 0);
    else if (!strcmp(scene, "recvmsg")) multishot(IORING_OP_RECVMSG, 0);
    else if (!strcmp(scene, "recv-later")) multishot(IORING_OP_RECV, 1);
    else if (!strcmp(scene, "hang")) hang();
    else return 2;
}
