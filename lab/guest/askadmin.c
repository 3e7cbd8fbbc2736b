/* qibemu-askadmin: puts requests to the subnet administrator, and prints its answers.
 *
 * Each line of the input is a MAD in hexadecimal, and gets one line of output: the answer in hexadecimal, with all its
 * segments joined, or nothing if none came. A Report in the input is not sent. It awaits a Report of the same trap about
 * the same GID. */
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/ib_user_mad.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { ADMINISTRATION = 3, VERSION = 2, REPORT = 6, RESPONSE = 0x80, MAD_SIZE = 256, TIMEOUT_MS = 20000 };
/* Where a MAD has its method, and a Report its trap's number and GID. */
enum { METHOD = 3, TRAP = 60, GID = 72 };
static const uint32_t GENERAL_QKEY = 0x80010000;

static struct message {
	struct ib_user_mad_hdr header;
	uint8_t mad[1 << 20];
} request, answer;

/* Opens the first port, as agent 0 of the descriptor. The agent gets the unasked MADs of these methods. */
static int open_agent(unsigned long methods)
{
	struct ib_user_mad_reg_req agent = { .qpn = 1, .rmpp_version = 1, .method_mask = { methods } };
	int device = open("/dev/infiniband/umad0", O_RDWR);

	if (methods)
		agent.mgmt_class = ADMINISTRATION, agent.mgmt_class_version = VERSION;
	if (device < 0 || ioctl(device, IB_USER_MAD_ENABLE_PKEY) || ioctl(device, IB_USER_MAD_REGISTER_AGENT, &agent))
		err(1, "cannot open the first port");
	return device;
}

static void transmit(int device, const struct message *message)
{
	if (write(device, message, sizeof message->header + MAD_SIZE) < 0)
		err(1, "cannot send");
}

/* Gives the length of the next MAD, or 0 for a request that has timed out. */
static size_t receive(int device)
{
	ssize_t length = read(device, &answer, sizeof answer);

	if (length < 0)
		err(1, "cannot receive");
	return answer.header.status ? 0 : length - sizeof answer.header;
}

static size_t await_report(int device)
{
	while (poll(&(struct pollfd){ .fd = device, .events = POLLIN }, 1, TIMEOUT_MS) > 0) {
		size_t length = receive(device);

		answer.mad[METHOD] |= RESPONSE;
		answer.header.qkey = htobe32(GENERAL_QKEY);
		transmit(device, &answer);
		answer.mad[METHOD] = REPORT;
		if (!memcmp(answer.mad + TRAP, request.mad + TRAP, 2) && !memcmp(answer.mad + GID, request.mad + GID, 16))
			return length;
	}
	return 0;
}

static int read_request(void)
{
	for (int at = 0; at < MAD_SIZE; at++)
		if (scanf("%2hhx", &request.mad[at]) != 1)
			return 0;
	return 1;
}

int main(void)
{
	static const char DIGITS[] = "0123456789abcdef";
	FILE *file = fopen("/sys/class/infiniband/qib0/ports/1/sm_lid", "r");
	int requests = open_agent(0), reports = open_agent(1ul << REPORT);
	unsigned manager;

	if (!file || fscanf(file, "%x", &manager) != 1)
		err(1, "cannot read the manager's LID");
	request.header = (struct ib_user_mad_hdr){
		.lid = htobe16(manager), .qpn = htobe32(1), .qkey = htobe32(GENERAL_QKEY), .timeout_ms = TIMEOUT_MS
	};
	while (read_request()) {
		int is_report = request.mad[METHOD] == REPORT;

		if (!is_report)
			transmit(requests, &request);
		size_t length = is_report ? await_report(reports) : receive(requests);
		for (size_t at = 0; at < length; at++)
			putchar(DIGITS[answer.mad[at] >> 4]), putchar(DIGITS[answer.mad[at] & 15]);
		putchar('\n');
	}
}
