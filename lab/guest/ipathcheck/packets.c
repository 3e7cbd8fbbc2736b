/* A context sends KDETH packets to its own LID. They go out to the switch, and come back into its eager buffers. */
#define _GNU_SOURCE
#include <endian.h>
#include <poll.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "ipathcheck.h"

enum { OPCODE = 0xc0, VERSION = 2, EAGER_TID = 0x7ff, URGENT = 1, ICRC_WORDS = 1 };
/* Indexes of 32-bit words in the context's page of registers. */
enum { QUEUE_HEAD = 2, EAGER_HEAD = 6 };
enum { ON_ANY_PACKET, ON_URGENT_PACKET };
enum { MUST_DISARM = 1 };
/* With the headers, this is room for a GRH. */
enum { FORGED_BYTES = 64 };

#define await(condition) do { \
	for (time_t end = time(NULL) + DEADLINE_MS / 1000; !(condition); usleep(1000)) \
		if (time(NULL) > end) \
			errx(1, "%s:%d: never so: %s", __func__, __LINE__, #condition); \
} while (0)

static void seal(struct headers *headers)
{
	headers->checksum = 2 + be16toh(headers->packet_words) - (headers->route >> 16) - headers->route - headers->flags;
}

struct headers headers_for(const struct context *context, size_t payload_bytes)
{
	uint16_t lid = htobe16(read_number(DEVICE "ports/1/lid"));
	uint16_t words = (sizeof(struct headers) - 8 + payload_bytes) / 4 + ICRC_WORDS;
	struct headers made = {
		.words = words, .lanes = htobe16(2), .dlid = lid, .packet_words = htobe16(words), .slid = lid,
		.opcode_and_key = htobe32((uint32_t)OPCODE << 24 | 0xffff), .qp = htobe32(context->it.qp | context->it.context >> 4),
		.route = VERSION << 28 | (context->it.context & 15) << 24 | EAGER_TID << 13,
	};

	seal(&made);
	return made;
}

/* Some pages of bytes that do not repeat at any power of two. */
const uint8_t *pattern(void)
{
	static _Alignas(PAGE) uint8_t bytes[8 * PAGE];

	for (size_t i = 0; i < sizeof bytes; i++)
		bytes[i] = i % 251;
	return bytes;
}

static bool wakes(const struct context *context, int within_ms)
{
	return poll(&(struct pollfd){ context->file, POLLIN, 0 }, 1, within_ms) == 1;
}

/* Takes the next packet, which must carry so many bytes. Its buffer lasts until the ring has gone round. */
static const uint8_t *receive(struct context *context, size_t bytes)
{
	const struct description *it = &context->it;
	volatile uint32_t *rhf = context->queue + context->received % it->entries * it->entry_words + it->rhf_offset;
	unsigned index;

	await((rhf[1] & 15) == context->received % 13 + 1);
	index = rhf[0] >> 16 & 0xfff;
	must_equal(rhf[1] >> 21, 0);
	must_equal(rhf[0] >> 11 & 7, 1);
	must_equal((rhf[0] & 0x7ff) * 4, sizeof(struct headers) - 8 + bytes + 4);
	must_equal(rhf[0] >> 31, bytes != 0);
	if (bytes)
		context->registers[EAGER_HEAD] = index;
	context->registers[QUEUE_HEAD] = ++context->received % it->entries * it->entry_words;
	return context->eager + index * it->eager_buffer_bytes;
}

void expect(struct context *context, const uint8_t *payload, size_t bytes)
{
	must(!memcmp(receive(context, bytes), payload, bytes));
}

static unsigned generation(const struct context *context, unsigned buffer)
{
	buffer += context->it.first_send_buffer;
	return context->availability[buffer / 32] >> buffer % 32 * 2 & 3;
}

static void launch(struct context *context, struct headers headers, const uint8_t *payload, size_t bytes)
{
	unsigned buffer = context->sent++ % context->it.send_buffer_count;
	volatile uint32_t *word = (void *)(context->send_buffers + buffer * context->it.send_buffer_stride);
	uint32_t image[PAGE / 4];

	memcpy(mempcpy(image, &headers, sizeof headers), payload, bytes);
	for (size_t i = 0; i < (sizeof headers + bytes) / 4; i++) {
		word[i] = image[i];
		/* The mapping combines writes, and the last word must come last. */
		__sync_synchronize();
	}
}

static void send_by_pio(struct context *context, struct headers headers, const uint8_t *payload, size_t bytes)
{
	unsigned buffer = context->sent % context->it.send_buffer_count, before = generation(context, buffer);

	launch(context, headers, payload, bytes);
	await(command(context->file, REFRESH_AVAILABILITY, 0, 0, 0, 0) > 0 && generation(context, buffer) == (before ^ 1));
}

void check_pio(void)
{
	struct context context = start_context(take_context("/dev/ipath", 0));
	const uint8_t *data = pattern();
	struct headers urgent = headers_for(&context, 0);

	/* This comes first, as the driver takes the queue's head back to 0 for it. */
	must(command(context.file, WAKE_ON, ON_ANY_PACKET, 0, 0, 0) > 0 && !wakes(&context, 0));
	send_by_pio(&context, headers_for(&context, 0), data, 0);
	must(wakes(&context, DEADLINE_MS));
	expect(&context, data, 0);

	/* Round the send buffers, and round the sequence numbers. */
	for (size_t i = 0; i < context.it.send_buffer_count + 14; i++) {
		size_t bytes = i == 1 ? 2048 : i % 5 * 4;

		send_by_pio(&context, headers_for(&context, bytes), data + i, bytes);
		expect(&context, data + i, bytes);
	}

	must(command(context.file, WAKE_ON, ON_URGENT_PACKET, 0, 0, 0) > 0 && !wakes(&context, 0));
	urgent.flags = URGENT;
	seal(&urgent);
	send_by_pio(&context, urgent, data, 0);
	must(wakes(&context, DEADLINE_MS));
	expect(&context, data, 0);

	/* Turning reception on again starts the queue afresh. */
	must(command(context.file, RECEIVE_ON_OR_OFF, 0, 0, 0, 0) > 0 && command(context.file, RECEIVE_ON_OR_OFF, 1, 0, 0, 0) > 0);
	must_equal(context.registers[QUEUE_HEAD], 0);
}

static uint32_t ask(const struct context *context, enum order order)
{
	uint32_t count;

	must(command(context->file, order, (uintptr_t)&count, 0, 0, 0) > 0);
	return count;
}

/* Sends one request, whose payload lies in so many pieces of `each` bytes. The driver may cut it into fragments. */
static void send_by_sdma(struct context *context, const uint8_t *data, int pieces, size_t each, size_t fragment_bytes)
{
	struct headers headers = headers_for(context, pieces * each);
	struct iovec vector[9] = { { &headers, sizeof headers } };
	size_t bytes = pieces * each, step = fragment_bytes ?: bytes, done = 0;

	headers.fragment_bytes = fragment_bytes;
	for (int i = 0; i < pieces; i++)
		vector[1 + i] = (struct iovec){ (void *)(data + i * each), each };
	must_equal(writev(context->file, vector, 1 + pieces), 1);
	do
		expect(context, data + done, step);
	while ((done += step) < bytes);
	must_equal(ask(context, ASK_STARTED), ++context->sent);
	/* This is the number of the last request, counted from 0. */
	await(ask(context, ASK_COMPLETED) == context->sent - 1);
}

void check_sdma(void)
{
	struct context context = start_context(take_context("/dev/ipath", 0));
	struct headers too_long = headers_for(&context, 64);
	const uint8_t *data = pattern();

	must_fail(writev(context.file, &(struct iovec){ &too_long, sizeof too_long }, 1), EINVAL);
	/* These take more descriptors than the ring has. */
	for (int round = 0; round < 24; round++) {
		send_by_sdma(&context, data, 0, 0, 0);
		send_by_sdma(&context, data + PAGE - 4 * round, 1, 2048, 0);
		send_by_sdma(&context, data + round * 4, 8, 64, 0);
		send_by_sdma(&context, data + round * 4, 1, 4 * 2048, 2048);
	}
}

enum forgery { OTHER_LID, OTHER_PARTITION, VERBS_QP, GLOBAL_ROUTE, RAW, RAW_IPV6, MANAGEMENT_LANE, FORGERIES };

static struct headers forge(const struct context *context, enum forgery kind)
{
	struct headers made = headers_for(context, FORGED_BYTES);

	switch (kind) {
	case OTHER_LID: made.slid ^= htobe16(0x100); break;
	case OTHER_PARTITION: made.opcode_and_key ^= htobe32(0x100); break;
	case VERBS_QP: made.qp = htobe32(1); break;
	case GLOBAL_ROUTE: made.lanes = htobe16(3); break;
	case RAW: made.lanes = htobe16(0); break;
	case RAW_IPV6: made.lanes = htobe16(1); break;
	default: made.lanes = htobe16(15 << 12 | 2), made.control = 1u << 31;
	}
	return made;
}

void check_forgery(void)
{
	struct context context = start_context(take_context("/dev/ipath", 0));
	const uint8_t *data = pattern();

	must(command(context.file, REPORT_EARLY_WRITES, 1, 0, 0, 0) > 0);
	for (enum forgery kind = 0; kind < FORGERIES; kind++) {
		fprintf(stderr, "forgery %d\n", kind);
		send_by_pio(&context, forge(&context, kind), data, FORGED_BYTES);
		await(*context.events & MUST_DISARM);
		must(command(context.file, ACKNOWLEDGE, MUST_DISARM, 0, 0, 0) > 0 && command(context.file, DISARM, 0, 0, 0, 0) > 0);
		must_equal(*context.events & MUST_DISARM, 0);

		/* Packets keep their order, so the forged one would have come first. */
		send_by_pio(&context, headers_for(&context, 8), data, 8);
		expect(&context, data, 8);
	}

	/* Send DMA is the kernel's too, so there the chip lets a GRH and a queue pair of verbs pass. */
	for (enum forgery kind = 0; kind <= OTHER_PARTITION; kind++) {
		struct headers forged = forge(&context, kind);

		must_equal(writev(context.file, (struct iovec[]){ { &forged, sizeof forged }, { (void *)data, FORGED_BYTES } }, 2), 1);
		context.sent = ask(&context, ASK_STARTED);
		send_by_sdma(&context, data, 1, 8, 0);
	}
}

/* Launches two packets on each of lanes 1 to 7, and prints the order in which they return. */
void check_lanes(void)
{
	enum { PACKETS = 14 };
	struct context context = start_context(take_context("/dev/ipath", 0));

	must(context.it.send_buffer_count >= PACKETS);
	for (uint32_t i = 0; i < PACKETS; i++) {
		uint32_t lane = 1 + i / 2;
		struct headers headers = headers_for(&context, sizeof lane);

		headers.control = lane << 27;
		headers.lanes |= htobe16(lane << 12);
		launch(&context, headers, (uint8_t *)&lane, sizeof lane);
	}
	/* A read waits for the writes before it. */
	must_equal(context.registers[QUEUE_HEAD], 0);
	printf("launched\narrived:");
	fflush(stdout);
	for (int i = 0; i < PACKETS; i++)
		printf(" %d", *receive(&context, sizeof(uint32_t)));
	puts("");
}
