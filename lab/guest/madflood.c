/* qibemu-madflood: asks the administrator for all its nodes, and the nearest switch for its NodeInfo, without end and
 * as fast as the kernel takes the requests. */
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { ADMINISTRATION = 3, DIRECTED_ROUTE = 0x81, GET = 1, GET_TABLE = 0x12, NODE = 0x11, PERMISSIVE = 0xffff };
/* Each request ends in an answer or a timeout, which bounds the memory that the kernel holds for them. */
enum { UNDER_WAY = 1024, TIMEOUT_MS = 200 };
static const uint32_t GENERAL_QKEY = 0x80010000;

struct message {
	struct ib_user_mad_hdr header;
	uint8_t base_version, class, class_version, method, status[2], hop_pointer, hop_count;
	uint64_t transaction;
	uint16_t attribute, reserved;
	uint32_t modifier;
	uint64_t m_key;
	uint16_t source, destination;
	uint8_t padding[92], path[128];
};

static uint32_t agent_for(int device, uint8_t queue_pair)
{
	struct ib_user_mad_reg_req agent = { .qpn = queue_pair, .rmpp_version = queue_pair };

	if (ioctl(device, IB_USER_MAD_REGISTER_AGENT, &agent))
		err(1, "cannot register an agent");
	return agent.id;
}

int main(void)
{
	static char answer[1 << 20];
	FILE *file = fopen("/sys/class/infiniband/qib0/ports/1/sm_lid", "r");
	int device = open("/dev/infiniband/umad0", O_RDWR);
	unsigned manager;

	if (!file || fscanf(file, "%x", &manager) != 1 || device < 0 || ioctl(device, IB_USER_MAD_ENABLE_PKEY))
		err(1, "cannot open the first port");
	struct message requests[] = {
		{ .header = { .id = agent_for(device, 0), .lid = PERMISSIVE }, .class = DIRECTED_ROUTE, .class_version = 1,
		  .method = GET, .hop_count = 1, .source = PERMISSIVE, .destination = PERMISSIVE, .path = { 0, 1 } },
		{ .header = { .id = agent_for(device, 1), .lid = htobe16(manager), .qpn = htobe32(1), .qkey = htobe32(GENERAL_QKEY) },
		  .class = ADMINISTRATION, .class_version = 2, .method = GET_TABLE },
	};
	for (uint64_t count = 0;; count++) {
		struct message *request = &requests[count % 2];

		request->header.timeout_ms = TIMEOUT_MS;
		request->base_version = 1;
		request->attribute = htobe16(NODE);
		request->transaction = htobe64(count);
		if (write(device, request, sizeof *request) < 0 || (count >= UNDER_WAY && read(device, answer, sizeof answer) < 0))
			err(1, "request %lu", count);
	}
}
