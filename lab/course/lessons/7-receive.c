/* Lesson 7: receive by DMA. */
#include "kit.h"

enum { ENTRIES = 8, ENTRY_WORDS = 32, LAST_SEQUENCE = 13 };
/* The eager ring has a fixed size. No more than ENTRIES packets ever wait, so its entries can share a few buffers. */
enum { EAGER_ENTRIES = 2048, BUFFERS = 16, BUFFER_BYTES = 2048, SIZE_CODE = 1 };

static struct dma queue, buffers;
/* It only counts up. The entry and the sequence number both follow from it. */
static unsigned received;

void start_receiving(void)
{
	queue = allocate_dma(ENTRIES * ENTRY_WORDS * 4);
	buffers = allocate_dma(BUFFERS * BUFFER_BYTES);

	/* YOURS: allow DMA; describe the queue and the buffers to the chip; enable the port and context 0. */
	enable_bus_master();
	write_reg(RcvHdrEntSize, ENTRY_WORDS);
	write_reg(RcvHdrCnt, ENTRIES);
	write_reg(RcvHdrAddr0, queue.address);
	for (int i = 0; i < EAGER_ENTRIES; i++)
		write_reg(RcvEgrArray + i * 8, PUT(TID_RT_BufSize, SIZE_CODE) |
					       PUT(TID_RT_Addr, (buffers.address + i % BUFFERS * BUFFER_BYTES) >> 11));
	write_reg(RcvCtrl_0, RcvCtrl_0_RcvIBPortEnable | PUT(RcvCtrl_0_ContextEnable, 1));
	/* END */
}

/* Takes the next packet's payload, if a packet has come. */
bool receive_mad(uint8_t mad[MAD_BYTES])
{
	volatile uint32_t *entry = (volatile uint32_t *)queue.memory + received % ENTRIES * ENTRY_WORDS;
	uint64_t rhf = *(volatile uint64_t *)(entry + ENTRY_WORDS - 2);

	if (GET(RHF_RcvSeq, rhf) != received % LAST_SEQUENCE + 1)
		return false;
	received++;
	/* YOURS: copy the payload out of its eager buffer, and give the buffer and the entry back to the chip. */
	unsigned index = GET(RHF_EgrIndex, rhf);

	memcpy(mad, (uint8_t *)buffers.memory + index % BUFFERS * BUFFER_BYTES, MAD_BYTES);
	write_reg(RcvEgrIndexHead0, index);
	write_reg(RcvHdrHead0, received % ENTRIES * ENTRY_WORDS);
	/* END */
	return true;
}

void lesson_7(void)
{
	enum { BURSTS = 8, BURST = 5, NODE_GUID = 12 };
	uint8_t mad[MAD_BYTES] = { 0 };

	map_chip();
	start_receiving();
	if (!read_reg(RcvCtrl_0))
		errx(1, "reception is off");
	train_link();
	for (int burst = 0; burst < BURSTS; burst++) {
		for (int i = 0; i < BURST; i++)
			ask_neighbour(burst * BURST + i + 1);
		for (int i = 0; i < BURST; i++) {
			WAIT_FOR(receive_mad(mad));
			if (get_be(mad + SMP_TRANSACTION, 8) != burst * BURST + i + 1)
				errx(1, "this is not the answer to question %d: is it from the right buffer?", burst * BURST + i + 1);
		}
	}
	printf("The neighbour's GUID is 0x%016lx\n", get_be(mad + SMP_DATA + NODE_GUID, 8));
	report(get_be(mad + SMP_DATA + NODE_GUID, 8));
}
