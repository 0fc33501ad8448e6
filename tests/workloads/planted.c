// planted CAUSE [FILE]: calls `handle` a few times, which is slow for that one reason, and says on
// standard error how long the calls took. An idle pool and a busy bystander are there to mislead.
// cc: -pthread
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define MS 1000000L
#define MUST(done) ((done) ? (void)0 : (perror(#done), exit(1)))

pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t catalogue = PTHREAD_RWLOCK_INITIALIZER;
static const char *path;
static int file, out[2], back[2];
static char *memory;
static sem_t asked, held;

static long now(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

KEPT void compute(long ms)
{
	for (long end = now(CLOCK_THREAD_CPUTIME_ID) + ms * MS; now(CLOCK_THREAD_CPUTIME_ID) < end;)
		for (volatile int n = 0; n < 20000; n++)
			;
}

KEPT void doze(long ms) { usleep(ms * 1000); __asm__(""); }

struct job { const char *name; void (*step)(void); };

static void *forever(void *given)
{
	struct job *job = given;
	prctl(PR_SET_NAME, job->name);
	for (;;)
		job->step();
	return 0;
}

static void threads(int count, const char *name, void (*step)(void))
{
	struct job *job = malloc(sizeof *job);
	*job = (struct job){name, step};
	for (pthread_t thread; count--;)
		pthread_create(&thread, 0, forever, job);
}

static void process(const char *name, void (*step)(void))
{
	if (!fork()) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		forever(&(struct job){name, step});
	}
}

struct queue { pthread_mutex_t lock; pthread_cond_t filled; int items; } first, second, replies, nothing;

KEPT void put(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->items++;
	pthread_mutex_unlock(&queue->lock);
	pthread_cond_signal(&queue->filled);
}

KEPT void take(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	while (!queue->items)
		pthread_cond_wait(&queue->filled, &queue->lock);
	queue->items--;
	pthread_mutex_unlock(&queue->lock);
}

static void be_idle(void) { take(&nothing); }
static void tick(void) { doze(7); }
static void stand_by(void) { compute(5); doze(5); }
static void burn(void) { compute(100); }
static void byte_to(int descriptor) { MUST(write(descriptor, "", 1) == 1); }
static void byte_from(int descriptor) { char byte; if (read(descriptor, &byte, 1) != 1) _exit(0); }

KEPT void hold_asleep(void) { pthread_mutex_lock(&accounts); doze(20); pthread_mutex_unlock(&accounts); doze(1); }
KEPT void hold_busy(void) { pthread_mutex_lock(&accounts); compute(20); pthread_mutex_unlock(&accounts); doze(1); }
KEPT void visit(void) { pthread_mutex_lock(&accounts); pthread_mutex_unlock(&accounts); __asm__(""); }
static void visit_often(void) { visit(); doze(1); }
static void visit_later(void) { doze(2); visit(); }
static void with_sleeper(void) { threads(1, "holder", hold_asleep); threads(7, "waiter", visit_often); }
static void with_worker(void) { threads(1, "holder", hold_busy); threads(7, "waiter", visit_often); }

KEPT void rewrite(void) { pthread_rwlock_wrlock(&catalogue); compute(20); pthread_rwlock_unlock(&catalogue); doze(1); }
KEPT void look_up(void) { doze(2); pthread_rwlock_rdlock(&catalogue); pthread_rwlock_unlock(&catalogue); __asm__(""); }
static void with_writer(void) { threads(1, "writer", rewrite); threads(3, "reader", look_up); }

static void lock_file(long ms)
{
	int own = open(path, O_CREAT | O_RDWR, 0600);
	MUST(!flock(own, LOCK_EX));
	doze(ms);
	close(own);
}
static void keep_file(void) { lock_file(30); doze(1); }
static void want_file(void) { doze(2); lock_file(0); }
static void with_locker(void) { process("locker", keep_file); }

static void ask(void) { put(&first); take(&replies); }
static void produce(void) { take(&first); doze(20); put(&replies); }
static void with_producer(void) { threads(1, "producer", produce); }

static void ask_with_patience(void)
{
	put(&first);
	pthread_mutex_lock(&replies.lock);
	while (!replies.items) {
		long until = now(CLOCK_REALTIME) + 4 * MS;
		pthread_cond_timedwait(&replies.filled, &replies.lock, &(struct timespec){until / (1000 * MS), until % (1000 * MS)});
	}
	replies.items--;
	pthread_mutex_unlock(&replies.lock);
}
static void solve(void) { take(&first); compute(30); put(&replies); }
static void with_solver(void) { threads(1, "solver", solve); }

static void relay(void) { take(&first); put(&second); }
KEPT void store(void)
{
	take(&second);
	MUST(pwrite(file, memory, 16 << 20, 0) == 16 << 20);
	put(&replies);
}
static void map(long bytes)
{
	memory = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memset(memory, 1, bytes);
}
static void with_queues(void)
{
	map(16 << 20);
	MUST((file = open(path, O_CREAT | O_WRONLY | O_DIRECT | O_DSYNC, 0600)) >= 0);
	threads(2, "relay", relay);
	threads(1, "store", store);
}

static void round_trip(void) { byte_to(out[1]); byte_from(back[0]); }
static void serve(void) { byte_from(out[0]); compute(20); byte_to(back[1]); }
static void echo(void) { byte_from(out[0]); byte_to(back[1]); }
static void with_filter(void) { MUST(!pipe(out) && !pipe(back)); process("filter", serve); }
static void connect_to(void (*server)(void))
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	MUST(!bind(listener, &address, size) && !listen(listener, 1) && !getsockname(listener, &address, &size));
	MUST(!connect(out[1] = back[0] = socket(AF_INET, SOCK_STREAM, 0), &address, size));
	out[0] = back[1] = accept(listener, 0, 0);
	process("server", server);
}
static void with_server(void) { connect_to(serve); }
static void with_echo(void) { connect_to(echo); }

static void work(void) { compute(10); }
static void with_hogs(void)
{
	cpu_set_t one = {0};
	CPU_SET(sched_getcpu(), &one);
	MUST(!sched_setaffinity(0, sizeof one, &one));
	threads(3, "hog", burn);
}
static void in_cgroup(void) { MUST(write(open(path, O_WRONLY), "0", 1) == 1); }

static void open_file(void) { map(1 << 20); MUST((file = open(path, O_CREAT | O_WRONLY, 0600)) >= 0); }
static void commit(void) { static int turn; MUST(!fchmod(file, 0600 | (++turn & 7)) && !fsync(file)); }
static void dirty(void) { MUST(write(file, memory, 1 << 20) == 1 << 20); }
static void swap_out(void)
{
	map(20 << 20);
	for (int turn = 0; turn < 3; turn++, sleep(1))
		if (write(open(path, O_WRONLY), "20M", 3) < 0)
			continue;
}
static void touch(void) { static long at; for (int n = 0; n < 4; n++) memory[at++ << 18]++; }

static void flush(void) { sem_wait(&asked); pthread_mutex_lock(&accounts); sem_post(&held); doze(150); pthread_mutex_unlock(&accounts); }
static void with_flusher(void) { threads(1, "flusher", flush); }
static void mostly_quick(void)
{
	static int calls;
	if (++calls == 2000) {
		sem_post(&asked);
		sem_wait(&held);
	}
	visit();
}

static void cross(pthread_mutex_t *one, pthread_mutex_t *other) { pthread_mutex_lock(one); doze(100); pthread_mutex_lock(other); }
KEPT void debit(void) { cross(&accounts, &ledger); __asm__(""); }
KEPT void credit(void) { cross(&ledger, &accounts); __asm__(""); }
static void with_deadlock(void) { threads(1, "teller", debit); threads(1, "auditor", credit); doze(300); puts("ready"); fflush(stdout); }
static void with_inheritance(void)
{
	pthread_mutexattr_t kind;
	pthread_mutexattr_init(&kind);
	pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
	pthread_mutex_init(&accounts, &kind);
	with_deadlock();
}
static void *die_holding(void *unused) { pthread_mutex_lock(&accounts); return unused; }
static void with_dead_owner(void) { pthread_t thread; pthread_create(&thread, 0, die_holding, 0); pthread_join(thread, 0); }

static const struct cause { const char *name; void (*prepare)(void), (*call)(void); int calls; } causes[] = {
	{"mutex", with_sleeper, visit_later, 20},
	{"busy-mutex", with_worker, visit_later, 20},
	{"rwlock", with_writer, look_up, 20},
	{"flock", with_locker, want_file, 15},
	{"condition", with_producer, ask, 20},
	{"timed-condition", with_solver, ask_with_patience, 15},
	{"queues", with_queues, ask, 10},
	{"pipe", with_filter, round_trip, 20},
	{"loopback", with_server, round_trip, 20},
	{"network", with_echo, round_trip, 10},
	{"hogs", with_hogs, work, 20},
	{"quota", in_cgroup, work, 10},
	{"journal", open_file, commit, 10},
	{"dirty", open_file, dirty, 12},
	{"swap", swap_out, touch, 10},
	{"rare", with_flusher, mostly_quick, 3000},
	{"deadlock", with_deadlock, visit, 1},
	{"inherited-deadlock", with_inheritance, visit, 1},
	{"dead-owner", with_dead_owner, visit, 1},
};

KEPT long handle(const struct cause *cause)
{
	long start = now(CLOCK_MONOTONIC);
	cause->call();
	return now(CLOCK_MONOTONIC) - start;
}

int main(int argc, char **argv)
{
	const struct cause *cause = causes;
	while (strcmp(cause->name, argv[1]))
		cause++;
	path = argv[2];
	cause->prepare();
	threads(4, "pool", be_idle);
	threads(1, "ticker", tick);
	// It would use the quota up too.
	if (cause->prepare != in_cgroup)
		threads(1, "bystander", stand_by);
	long total = 0, longest = 0;
	for (int call = 0; call < cause->calls; call++) {
		long took = handle(cause);
		total += took;
		longest = took > longest ? took : longest;
	}
	fprintf(stderr, "took %ld, at most %ld\n", total, longest);
	return 0;
}
