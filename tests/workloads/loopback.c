// loopback MODE UP DOWN: a client sends UP bytes to a server of its own and shuts its side down,
// and the server answers with DOWN bytes. MODE is 4, 6, mapped (an IPv6 client of an IPv4
// server) or refused. The server's port is first passed to getpgid, for a script to filter on.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static char buffer[1 << 15];

static void require(int condition)
{
	if (!condition)
		exit(1);
}

static void give(int peer, long bytes)
{
	for (long moved; bytes > 0; bytes -= moved) {
		moved = write(peer, buffer, bytes < sizeof buffer ? bytes : sizeof buffer);
		require(moved > 0);
	}
}

static void take(int peer, long bytes)
{
	for (long moved; (moved = read(peer, buffer, sizeof buffer)) > 0;)
		bytes -= moved;
	require(bytes == 0);
}

// TCP sends data twice if loopback reorders it between CPUs, or if its peer is a few milliseconds
// late. So stay on one CPU, in a network of our own where it does not probe for losses.
static void send_nothing_twice(void)
{
	cpu_set_t here;
	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	require(!sched_setaffinity(0, sizeof here, &here) && !unshare(CLONE_NEWNET));
	struct ifreq up = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	require(!ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &up));
	require(write(open("/proc/sys/net/ipv4/tcp_early_retrans", O_WRONLY), "0", 1) == 1);
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	int six = !strcmp(argv[1], "6"), mapped = !strcmp(argv[1], "mapped");
	long up = atol(argv[2]), down = atol(argv[3]);
	struct sockaddr_in v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_in6 v6 = { AF_INET6, 0, 0, IN6ADDR_LOOPBACK_INIT };
	struct sockaddr *address = six ? (void *)&v6 : (void *)&v4;
	socklen_t length = six ? sizeof v6 : sizeof v4;
	// Holding the port outside too keeps other software from having the same number.
	int holder = socket(address->sa_family, SOCK_STREAM, 0);
	require(!bind(holder, address, length) && !getsockname(holder, address, &length));
	send_nothing_twice();
	int listener = socket(address->sa_family, SOCK_STREAM, 0);
	require(!bind(listener, address, length));
	getpgid(ntohs(six ? v6.sin6_port : v4.sin_port));
	if (mapped) {
		v6.sin6_port = v4.sin_port;
		inet_pton(AF_INET6, "::ffff:127.0.0.1", &v6.sin6_addr);
		address = (void *)&v6;
		length = sizeof v6;
	}
	if (!strcmp(argv[1], "refused"))
		return !connect(socket(AF_INET, SOCK_STREAM, 0), address, length) || errno != ECONNREFUSED;

	require(!listen(listener, 1));
	if (fork() == 0) {
		prctl(PR_SET_NAME, "server");
		int client = accept(listener, NULL, NULL);
		take(client, up);
		give(client, down);
		return close(client);
	}
	int server = socket(address->sa_family, SOCK_STREAM, 0), status;
	require(!connect(server, address, length));
	give(server, up);
	shutdown(server, SHUT_WR);
	take(server, down);
	close(server);
	return wait(&status) < 0 || status;
}
