/* Lesson 9: answer the subnet manager until the port is Active. */
#include "kit.h"

enum { DATA_BYTES = 64, RETURNING = 0x8000, UNSUPPORTED = 0x000c };
/* Bytes of PortInfo. */
enum { LID = 16, LOCAL_PORT = 28, WIDTHS = 29, STATE = 32, PHYSICAL_STATE = 33, SPEEDS = 35, LANES = 37, MTU = 41 };

static uint64_t guid;
/* As the manager last set it. */
static uint8_t port_info[DATA_BYTES];

static void get_node_info(uint8_t *data)
{
	/* YOURS: say that this is a channel adapter, and give its ports and its GUIDs. */
	data[0] = data[1] = data[2] = 1;
	data[3] = port_count();
	for (int offset = 4; offset <= 20; offset += 8)
		put_be(data + offset, 8, guid);
	put_be(data + 28, 2, 1);
	data[36] = 1;
	/* END */
}

static void set_port_info(const uint8_t *data)
{
	memcpy(port_info, data, DATA_BYTES);
	/* YOURS: give the chip its LID, and move the link if the manager asks for Armed or Active. */
	uint64_t control = read_reg(IBCCtrlB_0) & ~IBCCtrlB_0_IB_DLID;
	int wanted = (data[STATE] & 15) - 1;

	write_reg(IBCCtrlB_0, control | IBCCtrlB_0_IB_DLID_MASK | PUT(IBCCtrlB_0_IB_DLID, get_be(data + LID, 2)));
	if (wanted == ARMED || wanted == ACTIVE)
		move_link(wanted);
	/* END */
}

/* What the manager has set, and what only the port knows: 4X QDR, one data lane, and payloads of up to 512 bytes. */
static void get_port_info(uint8_t *data)
{
	memcpy(data, port_info, DATA_BYTES);
	data[LOCAL_PORT] = 1;
	memset(data + WIDTHS, 2, 3);
	data[STATE] = 7 << 4 | (link_state() + 1);
	data[PHYSICAL_STATE] = 5 << 4 | 2;
	data[SPEEDS] = 4 << 4 | 7;
	data[LANES] = 1 << 4;
	data[MTU] = 2;
}

static void answer(uint8_t mad[MAD_BYTES])
{
	uint8_t *data = mad + SMP_DATA;
	int status = 0;

	switch (get_be(mad + SMP_ATTRIBUTE, 2)) {
	case NODE_DESCRIPTION:
		strncpy((char *)data, "my own driver", DATA_BYTES);
		break;
	case NODE_INFO:
		get_node_info(data);
		break;
	case PORT_INFO:
		if (mad[SMP_METHOD] == METHOD_SET)
			set_port_info(data);
		get_port_info(data);
		break;
	case PARTITION_TABLE:
		/* The chip always passes the default partition, so the manager's table can go back as it came. */
		break;
	default:
		status = UNSUPPORTED;
	}
	/* YOURS: turn the request into its response, and send it back the way that it came. */
	mad[SMP_METHOD] = METHOD_RESPONSE;
	put_be(mad + SMP_STATUS, 2, RETURNING | status);
	mad[SMP_RETURN_PATH + mad[SMP_HOP_COUNT] % 64] = 1;
	send_smp(mad);
	/* END */
}

void lesson_9(void)
{
	enum { MAX_REQUESTS = 100 };
	uint8_t mad[MAD_BYTES];

	map_chip();
	guid = read_guid();
	start_receiving();
	train_link();
	for (int requests = 0; link_state() != ACTIVE; requests++) {
		if (requests == MAX_REQUESTS)
			errx(1, "the manager goes on asking");
		WAIT_FOR(receive_mad(mad));
		printf("%s of attribute %#lx\n", mad[SMP_METHOD] == METHOD_SET ? "Set" : "Get", get_be(mad + SMP_ATTRIBUTE, 2));
		answer(mad);
		if (!read_reg(TxDataPktCnt_0))
			errx(1, "no answer went out");
	}
	printf("Active, with LID %lu\n", get_be(port_info + LID, 2));
}
