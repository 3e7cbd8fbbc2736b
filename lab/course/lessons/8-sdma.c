/* Lesson 8: send by SDMA. */
#include "kit.h"

enum { DESCRIPTORS = 8, PACKETS = 20, PAYLOAD_BYTES = 512, UD_SEND_ONLY = 0x64 };

/* What the chip reads. Each packet has memory of its own, so none is reused while the chip may still want it. */
struct message {
	uint64_t pbc;
	uint8_t headers[PAYLOAD];
	_Alignas(64) uint8_t payload[PAYLOAD_BYTES];
};

static struct dma ring, head, messages;
/* It only counts up. The tail and the generation both follow from it. */
static unsigned added;

static void start_sdma(void)
{
	ring = allocate_dma(DESCRIPTORS * 16);
	head = allocate_dma(8);

	/* YOURS: allow DMA; describe the ring and the head's place to the chip; start the engine and the port. */
	enable_bus_master();
	write_reg(SendDmaBase_0, ring.address);
	write_reg(SendDmaHeadAddr_0, head.address);
	write_reg(SendDmaLenGen_0, PUT(SendDmaLenGen_0_Length, DESCRIPTORS) | SendDmaLenGen_0_GenerationCheck);
	write_reg(SendCtrl_0, SendCtrl_0_SendEnable | SendCtrl_0_SDmaEnable);
	/* END */
}

static unsigned descriptors_in_use(void)
{
	return (added - *(volatile uint64_t *)head.memory) % DESCRIPTORS;
}

/* One piece of a packet: so many bytes at this address, which go at this offset of the send buffer. */
static void add_descriptor(uint64_t flags, uint64_t address, unsigned bytes, unsigned offset)
{
	volatile uint64_t *descriptor = (volatile uint64_t *)ring.memory + added % DESCRIPTORS * 2;

	/* YOURS: wait for room, write both words, and count it. */
	WAIT_FOR(descriptors_in_use() < DESCRIPTORS - 1);
	descriptor[0] = flags | PUT(Descriptor_AddrLow, address) | PUT(Descriptor_DwordCount, bytes / 4) |
			PUT(Descriptor_BufOffset, offset / 4) | PUT(Descriptor_Generation, added / DESCRIPTORS);
	descriptor[1] = address >> 32;
	added++;
	/* END */
}

static void send_message(unsigned number)
{
	struct message *message = (struct message *)messages.memory + number;
	uint64_t address = messages.address + number * sizeof *message;
	int words = (PAYLOAD + PAYLOAD_BYTES) / 4 + 1;

	message->pbc = PUT(PBC_Length, words);
	put_be(message->headers + LRH, 8, 2ull << 48 | 2ull << 32 | words << 16 | 1);
	put_be(message->headers + BTH, 8, (uint64_t)UD_SEND_ONLY << 56 | 0xffffull << 32 | 0x7322);
	put_be(message->headers + BTH + 8, 4, number);
	sprintf((char *)message->payload, "Packet %u, fetched by the chip", number);

	/* YOURS: one descriptor for the PBC and the headers, and one for the payload. Then ring the doorbell. */
	add_descriptor(Descriptor_FirstDesc, address, 8 + PAYLOAD, 0);
	add_descriptor(Descriptor_LastDesc | Descriptor_HeadToHost, address + offsetof(struct message, payload),
		       PAYLOAD_BYTES, 8 + PAYLOAD);
	__sync_synchronize();
	write_reg(SendDmaTail_0, added % DESCRIPTORS);
	/* END */
}

void lesson_8(void)
{
	map_chip();
	train_link();
	move_link(ARMED);
	move_link(ACTIVE);
	start_sdma();
	messages = allocate_dma(PACKETS * sizeof(struct message));
	for (int number = 0; number < PACKETS; number++)
		send_message(number);
	WAIT_FOR(descriptors_in_use() == 0);
}
