// orders [fixed]: the slow program of docs/why-is-it-slow.md. It handles 200 orders while a second
// thread ships its log, holding the log's lock all the while unless told "fixed".
// cc: -pthread -D_GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile uint64_t sink;
static atomic_int pending, finished;
static int fixed;

KEPT static void checksum(void)
{
	for (int i = 0; i < 800000; i++)
		sink = sink * 31 + i;
}

KEPT static void parse(void)
{
	for (int i = 0; i < 200000; i++)
		sink = sink * 33 + i;
}

KEPT static void log_order(void)
{
	pthread_mutex_lock(&log_lock);
	pending++;
	pthread_mutex_unlock(&log_lock);
	sink++;
}

KEPT static void handle_order(void)
{
	parse();
	checksum();
	log_order();
	sink++;
}

// Stands for a round trip to a log server.
KEPT static void send_batch(void)
{
	usleep(15000);
	sink++;
}

KEPT static void *ship_log(void *unused)
{
	pthread_setname_np(pthread_self(), "shipper");
	while (!finished) {
		pthread_mutex_lock(&log_lock);
		pending = 0;
		if (!fixed)
			send_batch();
		pthread_mutex_unlock(&log_lock);
		if (fixed)
			send_batch();
		while (!pending && !finished)
			usleep(200);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t shipper;
	fixed = argc > 1 && argv[1];
	pthread_create(&shipper, NULL, ship_log, NULL);
	for (int i = 0; i < 200; i++)
		handle_order();
	finished = 1;
	return pthread_join(shipper, NULL);
}
