/* The side channel, over which the two ends swap addresses and keep in step. */
#define _GNU_SOURCE
#include "datacheck.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "../meeting.h"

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

void meet(struct end *end)
{
	snprintf(end->doing, sizeof(end->doing), "meeting the other end");
	end->tcp = meet_over_tcp(end->local.server, end->local.tcp_port, end->local.timeout_s);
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
