/* How the two ends of a checker find each other: over TCP, in either order. */
#ifndef MEETING_H
#define MEETING_H

#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

static int accept_client(const struct addrinfo *at, const char *port, int timeout_s)
{
	int listener = socket(at->ai_family, SOCK_STREAM, 0), client;

	if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(listener, at->ai_addr, at->ai_addrlen) || listen(listener, 1))
		errx(1, "cannot listen on TCP port %s: %m; try another --tcp-port", port);
	if (poll(&(struct pollfd){ .fd = listener, .events = POLLIN }, 1, timeout_s * 1000) != 1)
		errx(1, "no client called within %d s", timeout_s);
	if ((client = accept(listener, NULL, NULL)) < 0)
		err(1, "accept");
	close(listener);
	return client;
}

static int call_server(const struct addrinfo *at, const char *name, int timeout_s)
{
	for (time_t deadline = time(NULL) + timeout_s;; usleep(20000)) {
		int server = socket(at->ai_family, SOCK_STREAM, 0);

		if (!connect(server, at->ai_addr, at->ai_addrlen))
			return server;
		if (errno != ECONNREFUSED || time(NULL) >= deadline)
			errx(1, "cannot reach %s: %m; start %s there", name, program_invocation_short_name);
		close(server);
	}
}

/* Returns the connection. With no `server`, this end is the server. */
static int meet_over_tcp(const char *server, const char *port, int timeout_s)
{
	struct addrinfo hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE }, *at;
	int error = getaddrinfo(server, port, &hints, &at), tcp;

	if (error)
		errx(1, "%s; check the server's IPv4 address and --tcp-port", gai_strerror(error));
	tcp = server ? call_server(at, server, timeout_s) : accept_client(at, port, timeout_s);
	freeaddrinfo(at);
	setsockopt(tcp, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return tcp;
}

#endif
