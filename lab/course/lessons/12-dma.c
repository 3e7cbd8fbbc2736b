// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Lesson 12: receive through the DMA API, with a coherent ring and streaming buffers. */
#include "chip.h"

enum { QUEUE_ENTRIES = BUFFERS, ENTRY_WORDS = 32, QUEUE_BYTES = QUEUE_ENTRIES * ENTRY_WORDS * 4 };
enum { EAGER_ENTRIES = 2048, SIZE_CODE = 1, LAST_SEQUENCE = 13 };

/* Gives the chip all entries before the next one, and asks for an interrupt as soon as one waits. */
static void write_head(struct chip *chip)
{
	write_reg(chip, RcvHdrHead0, FIELD_PREP(RcvHdrHead0_counter, 1) | chip->received % QUEUE_ENTRIES * ENTRY_WORDS);
}

/* As in lesson 7. Fewer packets than BUFFERS ever wait, so the eager ring's entries can share the buffers. */
static void enable_receiver(struct chip *chip)
{
	write_reg(chip, RcvHdrEntSize, ENTRY_WORDS);
	write_reg(chip, RcvHdrCnt, QUEUE_ENTRIES);
	write_reg(chip, RcvHdrAddr0, chip->queue_address);
	for (int i = 0; i < EAGER_ENTRIES; i++)
		write_reg(chip, RcvEgrArray + i * 8, FIELD_PREP(TID_RT_BufSize, SIZE_CODE) |
						     FIELD_PREP(TID_RT_Addr, chip->buffers[i % BUFFERS].address >> 11));
	write_reg(chip, RcvCtrl_0, RcvCtrl_0_RcvIBPortEnable | FIELD_PREP(RcvCtrl_0_ContextEnable, 1));
	write_head(chip);
}

/* Says whether the chip has written the next entry, and gives its flags. */
static bool has_entry(struct chip *chip, u64 *rhf)
{
	__le32 *entry = chip->queue + chip->received % QUEUE_ENTRIES * ENTRY_WORDS;

	*rhf = le64_to_cpu(READ_ONCE(*(__le64 *)(entry + ENTRY_WORDS - 2)));
	/* The payload must not be read before the flags that announce it. */
	dma_rmb();
	return FIELD_GET(RHF_RcvSeq, *rhf) == chip->received % LAST_SEQUENCE + 1;
}

static int add_buffer(struct device *device, struct buffer *buffer)
{
	/* YOURS: allocate BUFFER_BYTES and map them for the chip to write. If either fails, keep nothing. */
	buffer->bytes = kmalloc(BUFFER_BYTES, GFP_KERNEL);
	if (!buffer->bytes)
		return -ENOMEM;
	buffer->address = dma_map_single(device, buffer->bytes, BUFFER_BYTES, DMA_FROM_DEVICE);
	if (dma_mapping_error(device, buffer->address)) {
		kfree(buffer->bytes);
		return -ENOMEM;
	}
	/* END */
	return 0;
}

/* Gives back the first `count` buffers, and the queue. */
static void free_rings(struct chip *chip, int count)
{
	struct device *device = &chip->pdev->dev;

	/* YOURS: unmap and free each of those buffers, and free the queue. */
	while (count--) {
		dma_unmap_single(device, chip->buffers[count].address, BUFFER_BYTES, DMA_FROM_DEVICE);
		kfree(chip->buffers[count].bytes);
	}
	dma_free_coherent(device, QUEUE_BYTES, chip->queue, chip->queue_address);
	/* END */
}

int start_dma(struct chip *chip)
{
	struct device *device = &chip->pdev->dev;
	int error;

	/* YOURS: say how wide the chip's addresses are, get the queue and each buffer, and call enable_receiver(). */
	error = dma_set_mask_and_coherent(device, DMA_BIT_MASK(40));
	if (error)
		return error;
	chip->queue = dma_alloc_coherent(device, QUEUE_BYTES, &chip->queue_address, GFP_KERNEL);
	if (!chip->queue)
		return -ENOMEM;
	for (int i = 0; i < BUFFERS; i++) {
		error = add_buffer(device, &chip->buffers[i]);
		if (error) {
			free_rings(chip, i);
			return error;
		}
	}
	enable_receiver(chip);
	/* END */
	return 0;
}

void stop_dma(struct chip *chip)
{
	/* YOURS: stop the receiver, make sure that the chip has heard, and free the rings. */
	write_reg(chip, RcvCtrl_0, 0);
	read_reg(chip, Scratch);
	free_rings(chip, BUFFERS);
	/* END */
}

/* Takes the payload of the next packet that has come whole, if there is one. */
bool receive_mad(struct chip *chip, u8 mad[MAD_BYTES])
{
	struct device *device = &chip->pdev->dev;
	bool is_whole = false;
	u64 rhf;

	while (!is_whole && has_entry(chip, &rhf)) {
		unsigned int index = FIELD_GET(RHF_EgrIndex, rhf);
		struct buffer *buffer = &chip->buffers[index % BUFFERS];

		/* YOURS: if the packet has a buffer, take that from the chip, copy it, and give it back. Set is_whole. */
		if (rhf & RHF_UseEgrBfr) {
			dma_sync_single_for_cpu(device, buffer->address, BUFFER_BYTES, DMA_FROM_DEVICE);
			memcpy(mad, buffer->bytes, MAD_BYTES);
			dma_sync_single_for_device(device, buffer->address, BUFFER_BYTES, DMA_FROM_DEVICE);
			write_reg(chip, RcvEgrIndexHead0, index);
			is_whole = true;
		}
		/* END */
		chip->received++;
		write_head(chip);
	}
	return is_whole;
}
