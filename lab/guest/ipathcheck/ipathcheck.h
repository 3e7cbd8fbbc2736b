/* qibemu-ipathcheck: drives the first adapter through the driver's own devices, as PSM and the vendor's diagnostics do.
 * It needs an Active port, and no peer. The kernel exports no header for these devices, so their layouts are here. */
#ifndef IPATHCHECK_H
#define IPATHCHECK_H

#include <stdbool.h>
#include <stdint.h>

#include "../check.h"

#define DEVICE "/sys/class/infiniband/qib0/"
/* For system calls. */
#define must_fail(call, error) must_equal((long)(call) == -1 ? errno : 0, error)

enum { PAGE = 4096, DEADLINE_MS = 30000 };

enum order {
	ASK_IDENTITY = 17, RECEIVE_ON_OR_OFF, PIN_PAGES, UNPIN_PAGES, JOIN_PARTITION, TAKE_CONTEXT = 23, START_CONTEXT,
	REFRESH_AVAILABILITY = 27, WAKE_ON, REPORT_EARLY_WRITES, ASK_STARTED = 31, ASK_COMPLETED, DISARM = 34, ACKNOWLEDGE,
};

/* The driver's answer to START_CONTEXT. An address is an offset for mmap. */
struct description {
	uint32_t hardware, software;
	uint16_t context, share;
	uint32_t longest_packet, send_buffer_bytes, tids, eager_buffers, entry_words, entries, flags;
	uint64_t queue, eager;
	uint32_t eager_buffer_bytes, qp;
	uint64_t registers;
	uint32_t tid_bytes, send_buffer_stride, first_send_buffer, send_buffer_count;
	uint64_t send_buffers, availability, status;
	uint32_t contexts;
	uint16_t unit, port;
	uint32_t eager_per_chunk, chunk_bytes, eager_bytes, rhf_offset;
	uint64_t tail, shared_registers, shared_eager, shared_queue, events;
};

struct context {
	int file;
	struct description it;
	volatile uint32_t *registers, *queue;
	volatile uint64_t *availability, *events;
	uint8_t *send_buffers;
	const uint8_t *eager;
	unsigned sent, received;
};

/* A KDETH packet's headers, after the word that the chip wants before each packet. */
struct headers {
	uint16_t words, fragment_bytes;
	uint32_t control;
	uint16_t lanes, dlid, packet_words, slid;
	uint32_t opcode_and_key, qp, psn;
	uint32_t route;
	uint16_t checksum, flags;
	uint32_t ours[7];
};

/* context.c */
long read_number(const char *path);
int command(int file, enum order order, uint64_t a, uint64_t b, uint64_t c, uint64_t d);
int take_context(const char *device, int shares);
void *map(const struct context *context, uint64_t address, size_t bytes, int protection);
struct context start_context(int file);

/* lifecycle.c */
void check_contexts(void);
void check_sharing(void);
void check_pinning(void);

/* packets.c */
struct headers headers_for(const struct context *context, size_t payload_bytes);
const uint8_t *pattern(void);
void expect(struct context *context, const uint8_t *payload, size_t bytes);
void check_pio(void);
void check_sdma(void);
void check_forgery(void);
void check_lanes(void);

/* diagnostics.c */
uint64_t read_register(uint32_t offset);
void check_registers(void);
void check_diagnostic_packet(void);

#endif
