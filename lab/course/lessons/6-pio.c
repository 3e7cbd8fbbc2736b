/* Lesson 6: send a packet by PIO, and see it in Wireshark. */
#include "kit.h"

/* Port 1's buffer for VL15 is number 160. Its generation is the lowest bit of the last word of SendBufAvail. */
enum { VL15_BUFFER = 0x1c0000, VL15_AVAILABILITY = SendBufAvail + 160 / 32 * 8, GENERATION = 1 };
enum { PACKET_BYTES = PAYLOAD + MAD_BYTES, ICRC_BYTES = 4, UD_SEND_ONLY = 0x64 };

void send_smp(const uint8_t mad[MAD_BYTES])
{
	_Alignas(4) uint8_t packet[PACKET_BYTES] = { 0 };
	int words = (PACKET_BYTES + ICRC_BYTES) / 4;
	volatile uint32_t *buffer = (volatile uint32_t *)(bar0 + VL15_BUFFER);

	/* YOURS: fill in the LRH and the BTH. The DETH stays 0. */
	put_be(packet + LRH, 2, 15 << 12 | 2);
	put_be(packet + LRH + 2, 2, PERMISSIVE_LID);
	put_be(packet + LRH + 4, 2, words);
	put_be(packet + LRH + 6, 2, PERMISSIVE_LID);
	packet[BTH] = UD_SEND_ONLY;
	put_be(packet + BTH + 2, 2, 0xffff);
	/* END */
	memcpy(packet + PAYLOAD, mad, MAD_BYTES);

	/* YOURS: let the port send; store the PBC, then the packet in order; wait until the buffer is free again. */
	uint64_t generation = read_reg(VL15_AVAILABILITY) & GENERATION;

	write_reg(SendCtrl_0, read_reg(SendCtrl_0) | SendCtrl_0_SendEnable);
	write_reg(VL15_BUFFER, PBC_VL15 | PUT(PBC_Length, words));
	for (int i = 0; i < PACKET_BYTES / 4; i++)
		buffer[2 + i] = ((uint32_t *)packet)[i];
	WAIT_FOR((read_reg(VL15_AVAILABILITY) & GENERATION) != generation);
	/* END */
}

/* Asks whoever is at the far end of the cable for its NodeInfo. */
void ask_neighbour(uint64_t transaction)
{
	uint8_t mad[MAD_BYTES] = {
		[SMP_BASE_VERSION] = 1, [SMP_CLASS] = DIRECTED_ROUTE, [SMP_CLASS_VERSION] = 1, [SMP_METHOD] = METHOD_GET,
		[SMP_HOP_POINTER] = 1, [SMP_HOP_COUNT] = 1, [SMP_PATH + 1] = 1,
	};

	put_be(mad + SMP_TRANSACTION, 8, transaction);
	put_be(mad + SMP_ATTRIBUTE, 2, NODE_INFO);
	put_be(mad + SMP_SOURCE_LID, 2, PERMISSIVE_LID);
	put_be(mad + SMP_DESTINATION_LID, 2, PERMISSIVE_LID);
	send_smp(mad);
}

void lesson_6(void)
{
	map_chip();
	train_link();
	ask_neighbour(read_guid());
}
