// Does file operations by system calls, libaio and mappings, in the current folder.
// Usage: operations SCENE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-result"

static char data[1 << 20];

static int create(const char *name, int fd, int flags) {
    int first = open(name, O_RDWR | O_CREAT | flags, 0600);
    dup2(first, fd);
    syscall(SYS_close_range, first, first, 0);
    return fd;
}

static void names(void) {
    struct stat status;
    mkdir("outer", 0700), mkdir("outer/inner", 0700);
    int inner = open("outer/inner", O_RDONLY), fd = openat(inner, "../made", O_CREAT | O_RDWR, 0600);
    openat(inner, ".././../absent", O_RDONLY);
    ftruncate(fd, 500), truncate("outer/made", 70);
    fstat(fd, &status), fstatat(inner, "..", &status, 0), stat("/", &status);
    fdatasync(fd);
    renameat(AT_FDCWD, "outer/made", inner, "moved");
    unlinkat(inner, "moved", 0);
    close(fd), close(inner);
    rmdir("outer"), rmdir("./outer/inner");
}

static void offsets(void) {
    int fd = create("file", 10, 0), log = create("log", 11, O_APPEND), ends[2];
    struct iovec vectors[] = {{data, 30}, {data, 12}};
    off_t from = 20, to = 1000;
    write(fd, data, 100), writev(fd, vectors, 2);
    pwrite(fd, data, 5, 5000000000), preadv(fd, vectors, 2, 9);
    lseek(fd, 3, SEEK_SET), preadv2(fd, vectors, 2, -1, 0), read(fd, data, 4);
    write(log, data, 10), pwrite(log, data, 10, 0), pwritev2(log, vectors, 1, 0, RWF_APPEND | RWF_DSYNC);
    int copy = create("copy", 12, 0);
    sendfile(copy, fd, &from, 6), copy_file_range(fd, &from, copy, &to, 7, 0);
    pipe(ends);
    splice(fd, 0, ends[1], 0, 8, 0), splice(ends[0], 0, copy, 0, 8, 0);
}

static void sockets(void) {
    int ends[2];
    struct iovec vectors[] = {{data, 30}, {data, 12}};
    struct mmsghdr messages[] = {{{.msg_iov = vectors, .msg_iovlen = 2}, 0}, {{.msg_iov = vectors, .msg_iovlen = 1}, 0}};
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    send(ends[0], data, 11, 0), recv(ends[1], data, 99, MSG_PEEK), recv(ends[1], data, 99, 0);
    sendmsg(ends[0], &messages[0].msg_hdr, 0), recvmsg(ends[1], &messages[0].msg_hdr, 0);
    sendmmsg(ends[0], messages, 2, 0), recvmmsg(ends[1], messages, 2, 0, 0);
    recv(ends[1], data, 99, MSG_DONTWAIT);
}

// The last request is never collected.
static void aio(void) {
    int fd = create("file", 10, 0);
    aio_context_t context = 0;
    struct io_event events[4];
    struct iovec vectors[] = {{data, 30}, {data, 12}};
    struct iocb requests[] = {
        {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd, .aio_buf = (uintptr_t)data, .aio_nbytes = 100},
        {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = fd, .aio_buf = (uintptr_t)data, .aio_nbytes = 50, .aio_offset = 80},
        {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = fd, .aio_buf = (uintptr_t)data, .aio_nbytes = 5, .aio_offset = -9},
        {.aio_lio_opcode = IOCB_CMD_FSYNC, .aio_fildes = fd},
        {.aio_lio_opcode = IOCB_CMD_PWRITEV, .aio_fildes = fd, .aio_buf = (uintptr_t)vectors, .aio_nbytes = 2, .aio_offset = 7},
    };
    struct iocb *list[] = {requests, requests + 1, requests + 2, requests + 3, requests + 4};
    syscall(SYS_io_setup, 8, &context);
    syscall(SYS_io_submit, context, 4, list);
    syscall(SYS_io_getevents, context, 2, 4, events, 0);
    syscall(SYS_io_submit, context, 2, list + 2);
    syscall(SYS_io_submit, context, 1, list + 3);
    syscall(SYS_io_getevents, context, 1, 4, events, 0);
    syscall(SYS_io_submit, context, 1, list + 4);
    syscall(SYS_close_range, fd, fd, 0);
}

// Writing in small pieces keeps the folios small, so a fault maps no more than its window.
static void mappings(void) {
    int fd = create("file", 10, 0);
    for (int page = 0; page < 64; page++) write(fd, data, 4096);
    char *room = mmap(0, 4 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *place = room + (-(uintptr_t)room & ((2 << 20) - 1));
    volatile char *shared = mmap(place, 64 << 12, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
    shared[17 << 12], shared[18 << 12], shared[18 << 12] = 1, shared[40 << 12] = 1;
    msync(place, 4096, MS_SYNC);
    volatile char *private = mmap(0, 64 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    private[5 << 12] = 1;
    mmap(0, 1 << 20, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 60 << 12);
    write(create("copy", 11, 0), place + (50 << 12), 10);
    volatile char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *memory = 1;
}

int main(int count, char **arguments) {
    const char *scene = count == 2 ? arguments[1] : "";
    memset(data, 1, sizeof data);
    // Tests show what comes after this.
    syscall(SYS_getpgid, 0);
    if (!strcmp(scene, "names")) names();
    else if (!strcmp(scene, "offsets")) offsets();
    else if (!strcmp(scene, "sockets")) sockets();
    else if (!strcmp(scene, "aio")) aio();
    else if (!strcmp(scene, "mappings")) mappings();
    else return 2;
}
