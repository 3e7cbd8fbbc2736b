/* The checks. Both ends draw the same numbers in the same order, so each knows what the other must hold. */
#include "datacheck.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
	GUARD = 0xa5, /* fills the arena round the data, and never occurs in it */
	GUARD_BYTES = 64,
	MAX_SHIFT = 4096, /* a piece starts anywhere in a page, and a message anywhere near the start of the pool */
	DENSE_SIZES_END = 64 << 10,
};

const char *const op_names[OP_COUNT] = { "send", "send-imm", "write", "write-imm", "read", "atomic" };

struct run {
	struct end *end;
	uint64_t random;
	uint8_t *pool; /* made once: copying is far quicker than generating under emulation */
	bool our_turn, flipped;
	uint64_t count, bytes;
};

/* Where a message lies in an arena: its pieces, in order, with guard bytes before, between and after them. */
struct layout {
	int count;
	struct { size_t start; uint32_t length; } pieces[MAX_PIECES];
	size_t span;
};

size_t arena_size(const struct plan *plan)
{
	return (size_t)plan->max_size + (MAX_PIECES + 1) * (MAX_SHIFT + GUARD_BYTES);
}

/* Steele, Lea and Flood's SplitMix64. */
static uint64_t draw(struct run *run)
{
	uint64_t word = run->random += 0x9e3779b97f4a7c15;
	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

static void fill_pool(struct run *run)
{
	size_t count = (run->end->plan.max_size + MAX_SHIFT) / sizeof(uint64_t) + 1;
	uint64_t *words = calloc(count, sizeof(*words));
	if (!words)
		fail(run->end, "cannot allocate memory: %m");
	for (size_t i = 0; i < count; i++)
		words[i] = draw(run);
	uint8_t *at = run->pool = (uint8_t *)words, *stop = (uint8_t *)(words + count);
	while ((at = memchr(at, GUARD, stop - at)))
		*at = 0;
}

static struct layout draw_layout(struct run *run, uint32_t size, int max_pieces)
{
	/* Half the layouts are word-aligned: the driver hands those to the chip as they lie, and copies the others. */
	uint32_t mask = draw(run) % 2 ? ~3u : ~0u;
	int wanted = 1 + draw(run) % max_pieces;
	struct layout layout = { .count = 0, .span = GUARD_BYTES };
	for (uint32_t left = size; left; layout.count++) {
		uint32_t cut = draw(run) % left & mask, length = cut && layout.count + 1 < wanted ? cut : left;
		size_t start = (layout.span + draw(run) % MAX_SHIFT) & mask;
		layout.pieces[layout.count].start = start;
		layout.pieces[layout.count].length = length;
		layout.span = start + length + GUARD_BYTES;
		left -= length;
	}
	return layout;
}

static struct ibv_sge entry(const struct end *end, size_t start, uint32_t length)
{
	return (struct ibv_sge){ .addr = (uintptr_t)(end->arena + start), .length = length, .lkey = end->mr->lkey };
}

static int list_entries(const struct end *end, const struct layout *layout, struct ibv_sge *entries)
{
	for (int i = 0; i < layout->count; i++)
		entries[i] = entry(end, layout->pieces[i].start, layout->pieces[i].length);
	return layout->count;
}

static void place(struct run *run, const struct layout *layout, const uint8_t *data)
{
	int64_t flip = run->end->plan.flip;
	for (int i = 0; i < layout->count; i++) {
		uint32_t length = layout->pieces[i].length;
		uint8_t *piece = memcpy(run->end->arena + layout->pieces[i].start, data, length);
		if (flip >= 0 && flip < length)
			piece[flip] ^= 1;
		flip -= length;
		data += length;
	}
}

static void check_guard(struct end *end, size_t start, size_t stop, size_t offset)
{
	for (size_t at = start; at < stop; at++)
		if (end->arena[at] != GUARD)
			fail(end, "guard byte %zu next to offset %zu was overwritten with 0x%02x", at - start, offset, end->arena[at]);
}

static void check_layout(struct end *end, const struct layout *layout, const uint8_t *data)
{
	size_t offset = 0, guard_start = 0;
	for (int i = 0; i < layout->count; i++) {
		size_t start = layout->pieces[i].start, length = layout->pieces[i].length;
		const uint8_t *got = end->arena + start;
		check_guard(end, guard_start, start, offset);
		if (memcmp(got, data + offset, length)) {
			while (*got == data[offset])
				got++, offset++;
			fail(end, "the byte at offset %zu is 0x%02x, not 0x%02x", offset, *got, data[offset]);
		}
		offset += length;
		guard_start = start + length;
	}
	check_guard(end, guard_start, layout->span, offset);
}

static void expect(struct end *end, const char *what, uint64_t got, uint64_t wanted)
{
	if (got != wanted)
		fail(end, "%s is 0x%" PRIx64 ", not 0x%" PRIx64, what, got, wanted);
}

/* The last guard bytes are offered too, so that padding that leaks into the buffer shows. */
static void offer_buffer(struct end *end, const struct layout *layout)
{
	struct ibv_sge entries[MAX_PIECES + 2];
	int count = 0;
	if (end->ah)
		entries[count++] = entry(end, layout->span, GRH_BYTES);
	count += list_entries(end, layout, entries + count);
	entries[count++] = entry(end, layout->span - GUARD_BYTES, GUARD_BYTES);
	post_receive(end, entries, count);
}

static void check_arrival(struct end *end, enum op op, uint32_t size, uint32_t immediate, uint8_t *last_guard)
{
	struct ibv_wc done = await_completion(end);
	bool has_immediate = op == OP_SEND_IMM || op == OP_WRITE_IMM;
	expect(end, "the opcode", done.opcode, op == OP_WRITE_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	uint32_t length = op == OP_WRITE ? 0 : size + (end->ah ? GRH_BYTES : 0), surplus = end->local.surplus_bytes;
	/* qib_ud_rcv takes the immediate for payload, so it reports and copies four bytes too many, on a real card too. */
	if (end->ah && has_immediate && done.byte_len == length + surplus)
		memset(last_guard, GUARD, surplus);
	else
		expect(end, "the length", done.byte_len, length);
	expect(end, "the flag for immediate data", !!(done.wc_flags & IBV_WC_WITH_IMM), has_immediate);
	if (has_immediate)
		expect(end, "the immediate data", done.imm_data, immediate);
	if (end->ah) {
		expect(end, "the source QP", done.src_qp, end->peer.qpn);
		expect(end, "the source LID", done.slid, end->peer.lid);
	}
}

/* The ends take turns to start a transfer, so that data flows both ways. */
static bool take_turn(struct run *run, const char *name, uint32_t size)
{
	run->count++;
	run->bytes += size;
	snprintf(run->end->doing, sizeof(run->end->doing), "%s %" PRIu64 ", of %" PRIu32 " bytes", name, run->count, size);
	return run->our_turn = !run->our_turn;
}

static void check_message(struct run *run, enum op op, uint32_t size)
{
	static const enum ibv_wr_opcode opcodes[] = {
		[OP_SEND] = IBV_WR_SEND, [OP_SEND_IMM] = IBV_WR_SEND_WITH_IMM, [OP_READ] = IBV_WR_RDMA_READ,
		[OP_WRITE] = IBV_WR_RDMA_WRITE, [OP_WRITE_IMM] = IBV_WR_RDMA_WRITE_WITH_IMM,
	};
	struct end *end = run->end;
	bool starter = take_turn(run, op_names[op], size), receiver = starter == (op == OP_READ);
	bool scatters = op == OP_SEND || op == OP_SEND_IMM;
	struct layout near = draw_layout(run, size, MAX_PIECES), far = draw_layout(run, size, scatters ? MAX_PIECES : 1);
	const struct layout *ours = starter ? &near : &far;
	const uint8_t *data = run->pool + draw(run) % MAX_SHIFT;
	uint32_t immediate = draw(run);

	run->flipped |= end->plan.flip != NONE && end->plan.flip < size;
	if (receiver)
		memset(end->arena, GUARD, ours->span);
	else
		place(run, ours, data);
	if (!starter && op != OP_READ)
		offer_buffer(end, ours);
	barrier(end);

	if (starter) {
		struct ibv_sge entries[MAX_PIECES];
		perform(end, &(struct ibv_send_wr){
			.opcode = opcodes[op], .sg_list = entries, .num_sge = list_entries(end, ours, entries),
			.imm_data = immediate,
			.wr.rdma = { .remote_addr = end->peer.arena + far.pieces[0].start, .rkey = end->peer.rkey },
		});
		/* A plain write is silent at its target. An empty send behind it says that it has landed. */
		if (op == OP_WRITE)
			perform(end, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND });
	} else if (op != OP_READ) {
		check_arrival(end, op, size, immediate, end->arena + ours->span - GUARD_BYTES);
	}
	if (receiver)
		check_layout(end, ours, data);
	/* The source of a read must keep still until the reader is done. */
	if (op == OP_READ)
		barrier(end);
}

enum atomic { ADD, SWAP_THAT_MATCHES, SWAP_THAT_MISSES, ATOMIC_KINDS };

static void check_atomic(struct run *run, enum atomic kind)
{
	struct end *end = run->end;
	bool starter = take_turn(run, op_names[OP_ATOMIC], sizeof(uint64_t));
	uint64_t before = draw(run), operand = draw(run), wrong_bit = UINT64_C(1) << draw(run) % 64;
	uint64_t after = kind == ADD ? before + operand : kind == SWAP_THAT_MATCHES ? operand : before;
	size_t start = GUARD_BYTES + (draw(run) % MAX_SHIFT & ~7u);
	struct layout word = { .count = 1, .pieces = { { start, sizeof(before) } }, .span = start + sizeof(before) + GUARD_BYTES };

	run->flipped |= end->plan.flip != NONE && end->plan.flip < (int64_t)sizeof(before);
	memset(end->arena, GUARD, word.span);
	if (!starter)
		place(run, &word, (uint8_t *)&before);
	barrier(end);
	if (starter) {
		struct ibv_sge result = entry(end, start, sizeof(before));
		perform(end, &(struct ibv_send_wr){
			.opcode = kind == ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP,
			.sg_list = &result, .num_sge = 1,
			.wr.atomic = {
				.remote_addr = end->peer.arena + start, .rkey = end->peer.rkey, .swap = operand,
				.compare_add = kind == ADD ? operand : kind == SWAP_THAT_MATCHES ? before : before ^ wrong_bit,
			},
		});
		check_layout(end, &word, (uint8_t *)&before);
	}
	barrier(end);
	if (!starter)
		check_layout(end, &word, (uint8_t *)&after);
}

/* A driver reads its surplus from beyond the payload. After a whole MTU that is beyond its buffer, and can be fatal. */
static uint32_t largest_size(const struct end *end, enum op op)
{
	if (!end->ah)
		return end->plan.max_size;
	uint32_t surplus = op == OP_SEND_IMM ? MAX(end->local.surplus_bytes, end->peer.surplus_bytes) : 0;
	return MIN(end->mtu_bytes - surplus, end->plan.max_size);
}

/* Every small size, each side of each power of two (the MTU among them), one between, and the largest. */
static void check_sizes(struct run *run, enum op op)
{
	uint32_t largest = largest_size(run->end, op);
	for (uint32_t size = 0; size < 15 && size < largest; size++)
		check_message(run, op, size);
	for (uint64_t power = 16; power <= largest; power *= power < DENSE_SIZES_END ? 2 : 4) {
		uint64_t sizes[] = { (power + draw(run) % power) | 1, power - 1, power, power + 1 };
		/* Above the dense sizes one odd size will do: the edges are the same, and the time is not. */
		for (size_t i = 0; i < (power <= DENSE_SIZES_END ? COUNT(sizes) : 1); i++)
			if (sizes[i] < largest)
				check_message(run, op, sizes[i]);
	}
	check_message(run, op, largest);
}

void run_plan(struct end *end)
{
	struct run run = { .end = end, .random = end->plan.seed, .our_turn = !end->local.server };
	fill_pool(&run);
	for (enum op op = 0; op < OP_COUNT; op++) {
		if (!(end->plan.ops & 1u << op))
			continue;
		run.count = run.bytes = 0;
		for (uint32_t round = 0; round < end->plan.rounds; round++) {
			if (op != OP_ATOMIC)
				check_sizes(&run, op);
			for (int i = 0; op == OP_ATOMIC && i < 4 * ATOMIC_KINDS; i++)
				check_atomic(&run, i % ATOMIC_KINDS);
		}
		/* Neither end reports a success that the other has not seen. */
		barrier(end);
		printf("%s: %" PRIu64 " transfers, %" PRIu64 " bytes, all intact\n", op_names[op], run.count, run.bytes);
	}
	if (end->plan.flip != NONE && !run.flipped)
		fail(end, "no message was long enough to flip that byte; lower --flip");
}
