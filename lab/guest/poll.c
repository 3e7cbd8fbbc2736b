/* qibemu-poll PORT...: tells each port that is Disabled to start training, by a local Set of PortInfo.
 * `ibportstate enable` would do the same, but its library will not open a port that is Disabled. */
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { DIRECTED_ROUTE = 0x81, GET = 1, SET = 2, PORT_INFO = 0x15, PERMISSIVE = 0xffff, TIMEOUT_MS = 1000 };
/* Bytes of PortInfo, and what the high half of the second can be (InfiniBand 14.2.5.6). */
enum { PORT_STATE = 32, PHYSICAL_STATE = 33, POLLING = 2, DISABLED = 3 };

struct message {
	struct ib_user_mad_hdr header;
	uint8_t base_version, class, class_version, method;
	uint16_t status, hops;
	uint64_t transaction;
	uint16_t attribute, reserved;
	uint32_t modifier;
	uint64_t m_key;
	uint16_t source, destination;
	uint8_t padding[28], data[64], paths[128];
};

/* The answer takes the place of the data. */
static void exchange(int device, struct message *request, int method)
{
	struct message answer;

	request->method = method;
	request->transaction = htobe64(method);
	if (write(device, request, sizeof *request) < 0 || read(device, &answer, sizeof answer) < 0)
		err(1, "cannot reach the port's agent");
	if (answer.header.status)
		errx(1, "the port's agent did not answer");
	memcpy(request->data, answer.data, sizeof answer.data);
}

static void start(int port)
{
	struct ib_user_mad_reg_req agent = { .qpn = 0 };
	struct message request = {
		.header = { .timeout_ms = TIMEOUT_MS, .lid = PERMISSIVE },
		.base_version = 1, .class = DIRECTED_ROUTE, .class_version = 1,
		.attribute = htobe16(PORT_INFO), .modifier = htobe32(port), .source = PERMISSIVE, .destination = PERMISSIVE,
	};
	char path[64];
	int device;

	snprintf(path, sizeof path, "/dev/infiniband/umad%d", port - 1);
	device = open(path, O_RDWR);
	if (device < 0 || ioctl(device, IB_USER_MAD_ENABLE_PKEY) || ioctl(device, IB_USER_MAD_REGISTER_AGENT, &agent))
		err(1, "%s", path);
	request.header.id = agent.id;
	exchange(device, &request, GET);
	if (request.data[PHYSICAL_STATE] >> 4 == DISABLED) {
		request.data[PORT_STATE] &= 0xf0;
		request.data[PHYSICAL_STATE] = POLLING << 4;
		/* The answer calls the LID of 0 invalid, but the driver applies the other fields. */
		exchange(device, &request, SET);
	}
	close(device);
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		start(atoi(argv[i]));
}
