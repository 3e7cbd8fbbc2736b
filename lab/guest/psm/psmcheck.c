/* qibemu-psmcheck: two ends swap messages through the PSM library and check every byte, or measure its speed. */
#define _GNU_SOURCE
#include <getopt.h>
#include <limits.h>
#include <psm.h>
#include <psm_mq.h>
#include <signal.h>
#include <stdio.h>

#include "../meeting.h"
#include "message.h"

static const char usage[] =
	"Usage: qibemu-psmcheck [OPTION]... [SERVER]\n"
	"Run it with no SERVER on one node, and with that node's address on another. The client's options count for both.\n"
	"\n"
	"  --size BYTES       of the largest message, or of each that is measured [16777216]\n"
	"  --rounds N         how often to send each size [1]\n"
	"  --flip OFFSET      spoil this byte of each message, so that the run must fail\n"
	"  --latency          check nothing, and print half the mean round trip\n"
	"  --bandwidth        check nothing, and print the rate of a stream from the client\n"
	"  --tcp-port PORT    where the ends meet [18515]\n"
	"\n"
	"Exit status: 0 if all arrived intact, 1 if not, 2 for a wrong command line.\n";

enum { EXIT_USAGE = 2, MAX_SIZE = 1 << 28, PATIENCE_S = 100, IN_FLIGHT = 16 };
/* Up to this size PSM sends a message unasked. Above it, the receiver pins its buffer first. */
enum { LARGEST_EAGER = 64000 };

static struct {
	psm_uuid_t job;
	long size, rounds, flip;
	enum { CHECK, LATENCY, BANDWIDTH } task;
} plan = { .size = 16 << 20, .rounds = 1, .flip = -1 };

static int tcp, is_client;
static psm_mq_t queue;
static psm_epaddr_t peer;
static uint8_t *outbox, *inbox, *scratch;
static uint64_t swaps;

#define must(call) succeed(call, #call)
static void succeed(psm_error_t result, const char *call)
{
	if (result != PSM_OK)
		errx(1, "%s: %s", call, psm_error_get_string(result));
	alarm(PATIENCE_S);
}

static void give_up(int)
{
	static const char text[] = "qibemu-psmcheck: the other end has stopped answering\n";

	_exit(write(STDERR_FILENO, text, sizeof text - 1) != 0);
}

static void tell(const void *ours, void *theirs, size_t bytes)
{
	if (send(tcp, ours, bytes, MSG_NOSIGNAL) != (ssize_t)bytes || recv(tcp, theirs, bytes, MSG_WAITALL) != (ssize_t)bytes)
		errx(1, "the other end gave up; see its message");
}

static psm_mq_req_t post_send(const uint8_t *message, size_t bytes, uint64_t tag)
{
	psm_mq_req_t request;

	must(psm_mq_isend(queue, peer, 0, tag, message, bytes, NULL, &request));
	return request;
}

static psm_mq_req_t post_receive(uint8_t *place, size_t bytes, uint64_t tag)
{
	psm_mq_req_t request;

	must(psm_mq_irecv(queue, tag, UINT64_MAX, 0, place, bytes, NULL, &request));
	return request;
}

static void finish(psm_mq_req_t request, size_t bytes)
{
	psm_mq_status_t status;

	must(psm_mq_wait(&request, &status));
	must(status.error_code);
	if (status.msg_length != bytes)
		errx(1, "a message of %zu bytes came with %u", bytes, status.msg_length);
}

/* Both ends send at once, from and to places that have every alignment in turn. */
static void swap(size_t bytes)
{
	uint8_t *message = outbox + swaps * 7 % 4096, *place = inbox + swaps * 1021 % 4096;
	psm_mq_req_t sending, receiving;

	if (bytes > (size_t)plan.size)
		return;
	compose(message, bytes, 2 * swaps + is_client);
	if (plan.flip >= 0 && (size_t)plan.flip < bytes)
		message[plan.flip] ^= 1;
	expect_message(place, bytes);
	receiving = post_receive(place, bytes, swaps);
	sending = post_send(message, bytes, swaps);
	finish(receiving, bytes);
	finish(sending, bytes);
	verify(place, bytes, 2 * swaps + !is_client, scratch);
	swaps++;
}

static void check(void)
{
	for (long round = 0; round < plan.rounds; round++) {
		for (size_t bytes = 0; bytes < 15; bytes++)
			swap(bytes);
		for (size_t power = 16; power < (size_t)plan.size; power *= power < 1 << 17 ? 2 : 8)
			for (size_t bytes = power - 1; bytes <= power + 1; bytes++)
				swap(bytes);
		swap(LARGEST_EAGER);
		swap(LARGEST_EAGER + 1);
		swap(plan.size);
	}
	printf("%lu messages each way, of 0 to %ld bytes: all intact\n", swaps, plan.size);
}

static void pass(int is_sender, size_t bytes)
{
	finish(is_sender ? post_send(outbox, bytes, 0) : post_receive(inbox, bytes, 0), bytes);
}

static void stream(void)
{
	psm_mq_req_t requests[IN_FLIGHT];

	for (long i = 0; i < plan.rounds + IN_FLIGHT; i++) {
		if (i >= IN_FLIGHT)
			finish(requests[i % IN_FLIGHT], plan.size);
		if (i < plan.rounds)
			requests[i % IN_FLIGHT] = is_client ? post_send(outbox, plan.size, 0) : post_receive(inbox, plan.size, 0);
	}
	pass(!is_client, 0);
}

static void bounce(long rounds)
{
	for (long i = 0; i < 2 * rounds; i++)
		pass(i % 2 != is_client, plan.size);
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static void measure(void)
{
	double start;

	compose(outbox, plan.size, 0);
	/* The first messages fault their pages in. */
	bounce(2);
	start = seconds();
	if (plan.task == LATENCY) {
		bounce(plan.rounds);
		printf("%.1f us\n", (seconds() - start) * 1e6 / 2 / plan.rounds);
	} else {
		stream();
		printf("%.2f MiB/s\n", (double)plan.rounds * plan.size / (1 << 20) / (seconds() - start));
	}
}

static long number(long least, long most)
{
	char *rest;
	long value = strtol(optarg, &rest, 10);

	if (rest == optarg || *rest || value < least || value > most)
		errx(EXIT_USAGE, "\"%s\" is not a number from %ld to %ld", optarg, least, most);
	return value;
}

static void meet(int argc, char **argv)
{
	static const struct option options[] = {
		{ "size", 1, NULL, 's' }, { "rounds", 1, NULL, 'r' }, { "flip", 1, NULL, 'f' }, { "latency", 0, NULL, 'l' },
		{ "bandwidth", 0, NULL, 'b' }, { "tcp-port", 1, NULL, 'p' }, { "help", 0, NULL, 'h' }, {},
	};
	const char *port = "18515";
	typeof(plan) theirs;

	for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;)
		switch (option) {
		case 's': plan.size = number(0, MAX_SIZE); break;
		case 'r': plan.rounds = number(1, INT_MAX); break;
		case 'f': plan.flip = number(0, MAX_SIZE); break;
		case 'l': plan.task = LATENCY; break;
		case 'b': plan.task = BANDWIDTH; break;
		case 'p': port = optarg; break;
		case 'h': exit(fputs(usage, stdout) < 0);
		default: exit(EXIT_USAGE);
		}
	if (argc > optind + 1)
		errx(EXIT_USAGE, "name one server at most");
	is_client = argc > optind;
	tcp = meet_over_tcp(argv[optind], port, PATIENCE_S);
	/* A key of its own keeps out what an earlier job still sends to this context. */
	psm_uuid_generate(plan.job);
	tell(&plan, &theirs, sizeof plan);
	if (!is_client)
		plan = theirs;
}

int main(int argc, char **argv)
{
	int major = PSM_VERNO_MAJOR, minor = PSM_VERNO_MINOR;
	psm_epid_t ours, theirs;
	psm_error_t reached;
	psm_ep_t endpoint;

	meet(argc, argv);
	signal(SIGALRM, give_up);
	outbox = new_buffer(plan.size), inbox = new_buffer(plan.size), scratch = new_buffer(plan.size);
	must(psm_init(&major, &minor));
	must(psm_ep_open(plan.job, NULL, &endpoint, &ours));
	must(psm_mq_init(endpoint, PSM_MQ_ORDERMASK_ALL, NULL, 0, &queue));
	tell(&ours, &theirs, sizeof ours);
	must(psm_ep_connect(endpoint, 1, &theirs, NULL, &reached, &peer, PATIENCE_S * 1000000000L));
	plan.task == CHECK ? check() : measure();
	fflush(stdout);

	/* The last acknowledgement may be lost, so each end answers until the other is done too. */
	send(tcp, "", 1, MSG_NOSIGNAL);
	while (!poll(&(struct pollfd){ .fd = tcp, .events = POLLIN }, 1, 1))
		psm_poll(endpoint);
	if (recv(tcp, &(char){ 0 }, 1, 0) != 1)
		errx(1, "the other end gave up; see its message");
	must(psm_mq_finalize(queue));
	must(psm_ep_close(endpoint, PSM_EP_CLOSE_GRACEFUL, 0));
	must(psm_finalize());
}
