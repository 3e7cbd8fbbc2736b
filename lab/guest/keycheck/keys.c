// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* What a key gives access to, and when. */
#include "keycheck.h"

/* Linux's name for a Memory Management Operation Error (InfiniBand 11.6.2). */
#define MANAGEMENT_ERROR IB_WC_MW_BIND_ERR

static void withdraw(struct end *end, struct region *region)
{
	post_invalidation(end, region->mr->rkey, IB_SEND_SIGNALED);
	expect_success(end);
}

/* A protocol may choose the address of a region's first byte: RDS takes 0, and NFS changes the upper half. */
static void lay_out(struct end *end, struct region *region, u32 offset, u32 length, u64 address)
{
	map(region, offset, length);
	region->mr->iova = address + offset_in_page(offset);
	offer(end, region, ALL_ACCESS);
}

void check_layouts(struct pair *pair)
{
	static const struct {
		u32 offset, own_offset, length;
		u64 address;
	} layouts[] = {
		{ 0, 0, 1, 0 },
		{ PAGE_SIZE - 1, 3, 2, 0x1000 },
		{ PAGE_SIZE, 0, PAGE_SIZE, 0 },
		{ 3 * PAGE_SIZE + 5, PAGE_SIZE - 2, 9 * PAGE_SIZE + 2, 0x7322000000000 },
		{ 512, 4, MAX_PAGES * PAGE_SIZE - 512, 0xfffff000 },
	};
	struct region *region = pair->owner.regions, *own = pair->peer.regions;

	expect(region->mr->device->attrs.max_fast_reg_page_list_len, MAX_PAGES);
	expect(PTR_ERR_OR_ZERO(ib_alloc_mr(pair->owner.pd, IB_MR_TYPE_MEM_REG, MAX_PAGES + 1)), -EINVAL);
	for (int i = 0; i < ARRAY_SIZE(layouts); i++) {
		u32 length = layouts[i].length, tail = DIV_ROUND_UP(length, 3);

		withdraw(&pair->peer, own);
		lay_out(&pair->peer, own, layouts[i].own_offset, length, layouts[i].address);
		lay_out(&pair->owner, region, layouts[i].offset, length, layouts[i].address);
		transfer(pair, IB_WR_RDMA_WRITE, region, 0, length);
		transfer(pair, IB_WR_RDMA_WRITE, region, length - tail, tail);
		transfer(pair, IB_WR_RDMA_READ, region, 0, length);
		transfer(pair, IB_WR_RDMA_READ, region, length - tail, tail);
		withdraw(&pair->owner, region);
	}
}

/* RTRS asks for pages that are larger than the CPU's. */
void check_large_pages(struct pair *pair)
{
	enum { LARGE = 2 * PAGE_SIZE, SIZE = 4 * LARGE, OFFSET = PAGE_SIZE + 1, LENGTH = SIZE - OFFSET - 1 };
	u8 *bytes __free(kfree) = kmalloc(SIZE, GFP_KERNEL), *wanted __free(kfree) = kmalloc(SIZE, GFP_KERNEL);
	struct region region = { .mr = pair->owner.regions->mr, .bytes = bytes, .wanted = wanted, .size = SIZE, .offset = OFFSET };
	struct scatterlist piece;

	if (!expect(bytes && wanted, true))
		return;
	scramble(&region);
	sg_init_one(&piece, bytes + OFFSET, LENGTH);
	expect(ib_dma_map_sg(region.mr->device, &piece, 1, DMA_BIDIRECTIONAL), 1);
	expect(ib_map_mr_sg(region.mr, &piece, 1, NULL, LARGE), 1);
	offer(&pair->owner, &region, ALL_ACCESS);
	transfer(pair, IB_WR_RDMA_WRITE, &region, 0, LENGTH);
	transfer(pair, IB_WR_RDMA_READ, &region, LARGE, LENGTH - LARGE);
	withdraw(&pair->owner, &region);

	map(pair->owner.regions, 1, LENGTH);
	offer(&pair->owner, pair->owner.regions, ALL_ACCESS);
	transfer(pair, IB_WR_RDMA_WRITE, pair->owner.regions, 0, LENGTH);
}

static void do_atomic(struct pair *pair, enum ib_wr_opcode opcode, u64 operand, u64 swap, u64 result)
{
	struct region *region = pair->owner.regions, *own = pair->peer.regions;
	struct ib_sge original = part_of(own, 0, sizeof(u64));
	struct ib_atomic_wr request = {
		{ .opcode = opcode, .send_flags = IB_SEND_SIGNALED, .sg_list = &original, .num_sge = 1 },
		.remote_addr = region->mr->iova + PAGE_SIZE,
		.rkey = region->mr->rkey,
		.compare_add = operand,
		.swap = swap,
	};

	foresee(IB_WR_RDMA_READ, own, region, PAGE_SIZE, sizeof(u64));
	*(u64 *)(region->wanted + PAGE_SIZE) = result;
	post(&pair->peer, &request.wr);
	expect_success(&pair->peer);
	compare(own);
	compare(region);
}

void check_other_operations(struct pair *pair)
{
	struct end *owner = &pair->owner, *peer = &pair->peer;
	struct region *region = owner->regions;
	u64 word = *(u64 *)(region->wanted + PAGE_SIZE);
	u32 key = offer(owner, region, ALL_ACCESS);

	do_atomic(pair, IB_WR_ATOMIC_FETCH_AND_ADD, 5, 0, word + 5);
	do_atomic(pair, IB_WR_ATOMIC_CMP_AND_SWP, word, 7, word + 5);
	do_atomic(pair, IB_WR_ATOMIC_CMP_AND_SWP, word + 5, 7, 7);

	/* Immediate data that equals a key is only data. */
	post_receive(owner);
	post_message(peer, IB_WR_SEND_WITH_IMM, MTU + 1, key, IB_SEND_SIGNALED);
	expect_message(owner, IB_WR_SEND_WITH_IMM, MTU + 1, key);
	post_receive(owner);
	transfer(pair, IB_WR_RDMA_WRITE_WITH_IMM, region, 1, PAGE_SIZE);
	expect_message(owner, IB_WR_RDMA_WRITE_WITH_IMM, PAGE_SIZE, key);

	/* A request of no bytes has its key ignored. */
	post_rdma(peer, IB_WR_RDMA_WRITE, part_of(peer->regions, 0, 0), (struct place){ .key = ~key }, IB_SEND_SIGNALED);
	post_rdma(peer, IB_WR_RDMA_READ, part_of(peer->regions, 0, 0), (struct place){ .key = ~key }, IB_SEND_SIGNALED);
	expect_open(pair, region);
}

void check_access(struct pair *pair)
{
	struct end *owner = &pair->owner;
	struct region *region = owner->regions;
	struct place stale;

	map(region, 100, PAGE_SIZE);
	expect_invalid(pair, region);

	offer(owner, region, IB_ACCESS_REMOTE_READ);
	transfer(pair, IB_WR_RDMA_READ, region, 0, PAGE_SIZE);
	expect_closed(pair, IB_WR_RDMA_WRITE, place_in(region, 0));
	stale = place_in(region, 0);
	withdraw(owner, region);
	offer(owner, region, IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE);
	expect_closed(pair, IB_WR_RDMA_READ, place_in(region, 0));

	expect_closed(pair, IB_WR_RDMA_WRITE, stale);
	expect_closed(pair, IB_WR_RDMA_WRITE, (struct place){ region->mr->iova - 1, region->mr->rkey });
	expect_closed(pair, IB_WR_RDMA_WRITE, place_in(region, PAGE_SIZE - 1));
	expect_closed(pair, IB_WR_RDMA_WRITE, (struct place){ region->mr->iova, 0 });
	/* This one is valid, but in another protection domain. */
	expect_closed(pair, IB_WR_RDMA_WRITE, place_in(pair->peer.regions, 2));
	transfer(pair, IB_WR_RDMA_WRITE, region, 0, PAGE_SIZE);
}

void check_local_invalidation(struct pair *pair)
{
	struct end *owner = &pair->owner;
	struct region *region = owner->regions;
	struct ib_sge own;

	offer(owner, region, ALL_ACCESS);
	expect_open(pair, region);
	withdraw(owner, region);
	expect_invalid(pair, region);
	/* rdmavt refuses a bad local key as it is posted. */
	own = part_of(region, 0, 1);
	expect(ib_post_send(owner->qp, &(struct ib_send_wr){ .opcode = IB_WR_SEND, .sg_list = &own, .num_sge = 1 }, NULL),
	       -EINVAL);

	/* A second invalidation is no error. */
	withdraw(owner, region);
	offer(owner, region, ALL_ACCESS);
	expect_open(pair, region);
}

/* The data of a Send needs no right of access. */
static void invalidate_from_read_only_region(struct pair *pair, u32 key)
{
	struct region *source = &pair->peer.regions[1];
	struct ib_send_wr request = { .opcode = IB_WR_SEND_WITH_INV, .num_sge = 1, .ex.invalidate_rkey = key };
	struct ib_sge own;

	fill(source->bytes, MAX_MESSAGE, pair->peer.sent);
	fill(source->wanted, MAX_MESSAGE, pair->peer.sent++);
	offer(&pair->peer, source, 0);
	own = part_of(source, 0, MTU);
	request.sg_list = &own;
	request.send_flags = IB_SEND_SIGNALED;
	post_receive(&pair->owner);
	post(&pair->peer, &request);
	expect_message(&pair->owner, IB_WR_SEND_WITH_INV, MTU, key);
	expect_success(&pair->peer);
}

void check_remote_invalidation(struct pair *pair)
{
	static const u32 lengths[] = { 0, 1, MTU, MTU + 1, MAX_MESSAGE };
	struct end *owner = &pair->owner, *peer = &pair->peer;
	struct region *region = &owner->regions[0], *bystander = &owner->regions[1];

	offer(owner, bystander, ALL_ACCESS);
	for (int i = 0; i < ARRAY_SIZE(lengths); i++) {
		u32 key = offer(owner, region, ALL_ACCESS);

		expect_open(pair, region);
		post_receive(owner);
		post_receive(owner);
		post_message(peer, IB_WR_SEND_WITH_INV, lengths[i], key, IB_SEND_SIGNALED);
		post_message(peer, IB_WR_SEND, lengths[i], bystander->mr->rkey, IB_SEND_SIGNALED);
		expect_message(owner, IB_WR_SEND_WITH_INV, lengths[i], key);
		expect_message(owner, IB_WR_SEND, lengths[i], 0);
		expect_success(peer);
		expect_invalid(pair, region);
	}
	invalidate_from_read_only_region(pair, offer(owner, region, ALL_ACCESS));
	expect_invalid(pair, region);
	expect_open(pair, bystander);
}

enum mistake { REGISTER_VALID, REGISTER_FOREIGN, REGISTER_WRONG_INDEX, STALE, STALE_FENCED, FOREIGN, ZERO, MISTAKES };

static u32 bad_key(struct pair *pair, enum mistake mistake)
{
	return mistake == ZERO ? 0 : mistake == FOREIGN ? pair->peer.regions->mr->rkey : pair->owner.regions->mr->rkey ^ 1;
}

static u32 post_mistake(struct pair *pair, enum mistake mistake)
{
	struct ib_mr *valid = pair->owner.regions[0].mr, *invalid = pair->owner.regions[1].mr;
	struct ib_reg_wr request = { { .opcode = IB_WR_REG_MR }, .access = ALL_ACCESS };

	if (mistake >= STALE)
		return post_invalidation(&pair->owner, bad_key(pair, mistake), mistake == STALE_FENCED ? IB_SEND_FENCE : 0);
	request.mr = mistake == REGISTER_VALID ? valid : mistake == REGISTER_FOREIGN ? pair->peer.regions[1].mr : invalid;
	request.key = ib_inc_rkey(mistake == REGISTER_WRONG_INDEX ? valid->rkey : request.mr->rkey);
	return post(&pair->owner, &request.wr);
}

/* A mistake fails in its turn, and neither it nor what is behind it has any effect. */
void check_bad_local_keys(struct pair *pair)
{
	struct end *owner = &pair->owner, *peer = &pair->peer;
	struct region *valid = &owner->regions[0], *invalid = &owner->regions[1];

	offer(owner, valid, ALL_ACCESS);
	for (enum mistake mistake = 0; mistake < MISTAKES; mistake++) {
		u32 number;

		post_message(owner, IB_WR_SEND, 1, 0, IB_SEND_SIGNALED);
		number = post_mistake(pair, mistake);
		post_invalidation(owner, valid->mr->rkey, 0);
		post_registration(owner, invalid, ALL_ACCESS, 0);
		post_rdma(owner, IB_WR_RDMA_WRITE, part_of(invalid, 0, MTU), place_in(peer->regions, 0), 0);
		expect_no_completion(owner);
		post_receive(peer);
		expect_message(peer, IB_WR_SEND, 1, 0);
		expect_failure(owner, number, MANAGEMENT_ERROR);
		compare(peer->regions);
		reconnect(pair, LONG_TIMEOUT);
		expect_open(pair, valid);
	}
	expect_invalid(pair, invalid);
}

void check_bad_remote_keys(struct pair *pair)
{
	static const enum mistake mistakes[] = { STALE, FOREIGN, ZERO };
	struct end *owner = &pair->owner;

	offer(owner, owner->regions, ALL_ACCESS);
	for (int i = 0; i < ARRAY_SIZE(mistakes); i++) {
		u32 number;

		post_receive(owner);
		post_receive(owner);
		number = post_message(&pair->peer, IB_WR_SEND_WITH_INV, i * MTU + 1, bad_key(pair, mistakes[i]), 0);
		expect_failed_receive(owner, IB_WC_REM_INV_REQ_ERR);
		expect_failed_receive(owner, IB_WC_WR_FLUSH_ERR);
		expect_refusal(pair, number, IB_WC_REM_INV_REQ_ERR);
		expect_open(pair, owner->regions);
	}
}

/* A Write with immediate data stops at its last packet until there is a receive request. In loopback it is one piece. */
void check_cut_write(struct pair *pair)
{
	struct end *owner = &pair->owner;
	struct region *region = owner->regions, *own = pair->peer.regions;
	u32 early = pair->is_loopback ? 0 : region->size - MTU;

	for (int is_registered_again = 0; is_registered_again < 2; is_registered_again++) {
		u32 number;

		scramble(own);
		offer(owner, region, ALL_ACCESS);
		foresee(IB_WR_RDMA_WRITE, own, region, 0, early);
		number = post_rdma(&pair->peer, IB_WR_RDMA_WRITE_WITH_IMM, part_of(own, 0, own->size), place_in(region, 0), 0);
		await(!memcmp(region->bytes, region->wanted, early));
		withdraw(owner, region);
		if (is_registered_again)
			offer(owner, region, ALL_ACCESS);
		post_receive(owner);
		expect_failed_receive(owner, IB_WC_LOC_PROT_ERR);
		expect_refusal(pair, number, IB_WC_REM_ACCESS_ERR);
	}
}

static u32 read_and_invalidate(struct pair *pair, int fence)
{
	struct end *owner = &pair->owner, *peer = &pair->peer;
	u32 key = offer(owner, owner->regions, ALL_ACCESS);
	struct ib_sge own = part_of(peer->regions, 0, peer->regions->size);
	u32 number;

	scramble(peer->regions);
	post_receive(owner);
	/* Both wait while the queue is drained, and then set out together. */
	move(peer, IB_QPS_SQD);
	number = post_rdma(peer, IB_WR_RDMA_READ, own, place_in(owner->regions, 0), IB_SEND_SIGNALED);
	post_message(peer, IB_WR_SEND_WITH_INV, 1, key, IB_SEND_SIGNALED | fence);
	move(peer, IB_QPS_RTS);
	/* rdmavt starts them only with the next request. */
	post_invalidation(peer, peer->regions->mr->rkey, IB_SEND_FENCE | IB_SEND_SIGNALED);
	expect_message(owner, IB_WR_SEND_WITH_INV, 1, key);
	return number;
}

/* If the sender loses its CPU between the two requests, the Read may still end first. */
static bool is_read_cut_short(struct pair *pair)
{
	struct end *peer = &pair->peer;
	struct region *own = peer->regions;
	u32 last = own->size - MTU, number;
	struct ib_wc unused;

	reconnect(pair, SHORT_TIMEOUT);
	while (ib_poll_cq(peer->send_cq, 1, &unused) == 1)
		;
	withdraw(peer, own);
	offer(peer, own, ALL_ACCESS);
	number = read_and_invalidate(pair, 0);
	await(state_of(peer) == IB_QPS_ERR || memcmp(own->bytes + last, own->wanted + last, MTU));
	if (memcmp(own->bytes + last, own->wanted + last, MTU))
		return false;
	expect_failure(peer, number, IB_WC_RETRY_EXC_ERR);
	return true;
}

/* Without a fence, a Send overtakes the responses to a long Read. Loopback ends one request before it starts the next. */
void check_cut_read(struct pair *pair)
{
	struct region *own = pair->peer.regions;
	int attempts = 5;

	read_and_invalidate(pair, IB_SEND_FENCE);
	foresee(IB_WR_RDMA_READ, own, pair->owner.regions, 0, own->size);
	expect_success(&pair->peer);
	compare(own);
	while (!pair->is_loopback && attempts && !is_read_cut_short(pair))
		attempts--;
	expect(attempts > 0, true);
}
