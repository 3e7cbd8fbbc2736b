/* The side channel, over which the two ends swap addresses and keep in step. */
#define _GNU_SOURCE
#include "datacheck.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void fail(const struct end *end, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	fprintf(stderr, "qibemu-datacheck: %s: ", end->doing);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	exit(EXIT_FAILURE);
}

void await_readable(struct end *end, int fd)
{
	struct pollfd fds[] = { { .fd = fd, .events = POLLIN }, { .fd = end->tcp, .events = POLLRDHUP } };
	int ready = poll(fds, COUNT(fds), end->local.timeout_s * 1000);
	if (ready < 0)
		fail(end, "poll: %m");
	if (!ready)
		fail(end, "nothing arrived within %d s", end->local.timeout_s);
	if (!fds[0].revents)
		fail(end, "the other end gave up; see its message");
}

static int accept_client(struct end *end, const struct addrinfo *at)
{
	int listener = socket(at->ai_family, SOCK_STREAM, 0);
	if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(listener, at->ai_addr, at->ai_addrlen) || listen(listener, 1))
		fail(end, "cannot listen on TCP port %s: %m; try another --tcp-port", end->local.tcp_port);
	await_readable(end, listener);
	int client = accept(listener, NULL, NULL);
	if (client < 0)
		fail(end, "accept: %m");
	close(listener);
	return client;
}

/* Retries, so that the two ends may start in either order. */
static int call_server(struct end *end, const struct addrinfo *at)
{
	for (time_t deadline = time(NULL) + end->local.timeout_s;; usleep(20000)) {
		int server = socket(at->ai_family, SOCK_STREAM, 0);
		if (!connect(server, at->ai_addr, at->ai_addrlen))
			return server;
		if (errno != ECONNREFUSED || time(NULL) >= deadline)
			fail(end, "cannot reach %s: %m; start qibemu-datacheck there", end->local.server);
		close(server);
	}
}

void meet(struct end *end)
{
	struct addrinfo hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE }, *at;
	snprintf(end->doing, sizeof(end->doing), "meeting the other end");
	int error = getaddrinfo(end->local.server, end->local.tcp_port, &hints, &at);
	if (error)
		fail(end, "%s; check the server's IPv4 address and --tcp-port", gai_strerror(error));
	end->tcp = end->local.server ? call_server(end, at) : accept_client(end, at);
	freeaddrinfo(at);
	setsockopt(end->tcp, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

void exchange(struct end *end, const void *ours, void *theirs, size_t bytes)
{
	if (send(end->tcp, ours, bytes, MSG_NOSIGNAL) == (ssize_t)bytes) {
		await_readable(end, end->tcp);
		if (recv(end->tcp, theirs, bytes, MSG_WAITALL) == (ssize_t)bytes)
			return;
	}
	fail(end, "the other end gave up; see its message");
}

void barrier(struct end *end)
{
	char token = 0;
	exchange(end, &token, &token, sizeof(token));
}
