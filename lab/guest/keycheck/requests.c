// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Posts requests, and knows which completions and which bytes they must give. */
#include "keycheck.h"

/* Several packets, of which the last is padded. */
enum { TRIAL_LENGTH = 2 * MTU + 1 };

u32 post(struct end *end, struct ib_send_wr *request)
{
	const struct ib_send_wr *bad = NULL;

	request->wr_id = end->posted;
	end->requests[end->posted % DEPTH] = *request;
	expect(ib_post_send(end->qp, request, &bad), 0);
	/* NFS and RDS rely on this. */
	expect(bad == NULL, true);
	return end->posted++;
}

/* Gives the region its next key. */
u32 post_registration(struct end *end, struct region *region, int access, int flags)
{
	struct ib_reg_wr request = { { .opcode = IB_WR_REG_MR, .send_flags = flags }, .mr = region->mr, .access = access };

	ib_update_fast_reg_key(region->mr, ib_inc_rkey(region->mr->rkey));
	request.key = region->mr->rkey;
	return post(end, &request.wr);
}

u32 post_invalidation(struct end *end, u32 key, int flags)
{
	return post(end, &(struct ib_send_wr){ .opcode = IB_WR_LOCAL_INV, .send_flags = flags, .ex.invalidate_rkey = key });
}

u32 post_rdma(struct end *end, enum ib_wr_opcode opcode, struct ib_sge own, struct place theirs, int flags)
{
	struct ib_rdma_wr request = {
		{ .opcode = opcode, .send_flags = flags, .sg_list = &own, .num_sge = 1, .ex.imm_data = htonl(theirs.key) },
		.remote_addr = theirs.address,
		.rkey = theirs.key,
	};

	return post(end, &request.wr);
}

/* key is the one to invalidate, or the immediate data. */
u32 post_message(struct end *end, enum ib_wr_opcode opcode, u32 length, u32 key, int flags)
{
	u8 *bytes = end->outbox[end->sent % SLOTS];
	struct ib_sge own = { (uintptr_t)bytes, length, end->pd->local_dma_lkey };
	struct ib_send_wr request = { .opcode = opcode, .send_flags = flags, .sg_list = &own, .num_sge = 1 };

	if (opcode == IB_WR_SEND_WITH_INV)
		request.ex.invalidate_rkey = key;
	else
		request.ex.imm_data = htonl(key);
	fill(bytes, MAX_MESSAGE, end->sent++);
	return post(end, &request);
}

void post_receive(struct end *end)
{
	u8 *bytes = end->inbox[end->awaited % SLOTS];
	struct ib_sge own = { (uintptr_t)bytes, MAX_MESSAGE, end->pd->local_dma_lkey };

	memset(bytes, 0, MAX_MESSAGE);
	expect(ib_post_recv(end->qp, &(struct ib_recv_wr){ .wr_id = end->awaited++, .sg_list = &own, .num_sge = 1 }, NULL), 0);
}

static struct ib_wc take(struct ib_cq *queue, u32 number, enum ib_wc_status status)
{
	struct ib_wc completion = {};

	await(ib_poll_cq(queue, 1, &completion) == 1);
	expect(completion.status, status);
	expect(completion.wr_id, number);
	return completion;
}

void expect_message(struct end *end, enum ib_wr_opcode opcode, u32 length, u32 key)
{
	bool is_write = opcode == IB_WR_RDMA_WRITE_WITH_IMM;
	u32 number = end->received++, filled = is_write ? 0 : length;
	struct ib_wc completion = take(end->receive_cq, number, IB_WC_SUCCESS);

	expect(completion.opcode, is_write ? IB_WC_RECV_RDMA_WITH_IMM : IB_WC_RECV);
	expect(completion.byte_len, length);
	if (opcode == IB_WR_SEND) {
		expect(completion.wc_flags, 0);
	} else if (opcode == IB_WR_SEND_WITH_INV) {
		expect(completion.wc_flags, IB_WC_WITH_INVALIDATE);
		expect(completion.ex.invalidate_rkey, key);
	} else {
		expect(completion.wc_flags, IB_WC_WITH_IMM);
		expect(ntohl(completion.ex.imm_data), key);
	}
	fill(end->wanted, MAX_MESSAGE, number);
	memset(end->wanted + filled, 0, MAX_MESSAGE - filled);
	expect(memcmp(end->inbox[number % SLOTS], end->wanted, MAX_MESSAGE), 0);
}

void expect_failed_receive(struct end *end, enum ib_wc_status status)
{
	take(end->receive_cq, end->received++, status);
}

void expect_no_completion(struct end *end)
{
	struct ib_wc completion;

	expect(ib_poll_cq(end->send_cq, 1, &completion), 0);
}

static enum ib_wc_opcode completion_opcode(enum ib_wr_opcode opcode)
{
	switch ((int)opcode) {
	case IB_WR_REG_MR:
		return IB_WC_REG_MR;
	case IB_WR_LOCAL_INV:
		return IB_WC_LOCAL_INV;
	case IB_WR_RDMA_WRITE:
	case IB_WR_RDMA_WRITE_WITH_IMM:
		return IB_WC_RDMA_WRITE;
	case IB_WR_RDMA_READ:
		return IB_WC_RDMA_READ;
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		return IB_WC_FETCH_ADD;
	case IB_WR_ATOMIC_CMP_AND_SWP:
		return IB_WC_COMP_SWAP;
	default:
		return IB_WC_SEND;
	}
}

static void expect_success_before(struct end *end, u32 number)
{
	for (; end->completed < number; end->completed++) {
		struct ib_send_wr *request = &end->requests[end->completed % DEPTH];

		if (request->send_flags & IB_SEND_SIGNALED)
			expect(take(end->send_cq, end->completed, IB_WC_SUCCESS).opcode, completion_opcode(request->opcode));
	}
}

/* Those requests that are signalled complete in order, and no others do. */
void expect_success(struct end *end)
{
	expect_success_before(end, end->posted);
	expect_no_completion(end);
}

/* The requests before this one succeed, and those behind it are flushed, whether they are signalled or not. */
void expect_failure(struct end *end, u32 number, enum ib_wc_status status)
{
	expect_success_before(end, number);
	for (; end->completed < end->posted; end->completed++)
		take(end->send_cq, end->completed, end->completed == number ? status : IB_WC_WR_FLUSH_ERR);
	await(state_of(end) == IB_QPS_ERR);
	expect_no_completion(end);
}

/* Notes what a Write or a Read will do, between the start of one region and a place in another. */
void foresee(enum ib_wr_opcode opcode, struct region *own, struct region *theirs, u32 at, u32 length)
{
	u8 *near = own->wanted + own->offset, *far = theirs->wanted + theirs->offset + at;

	if (opcode == IB_WR_RDMA_READ)
		memcpy(near, far, length);
	else
		memcpy(far, near, length);
}

/* Registers a region, and returns its key. */
u32 offer(struct end *end, struct region *region, int access)
{
	post_registration(end, region, access, IB_SEND_SIGNALED);
	expect_success(end);
	return region->mr->rkey;
}

void transfer(struct pair *pair, enum ib_wr_opcode opcode, struct region *region, u32 at, u32 length)
{
	struct region *own = pair->peer.regions;

	scramble(own);
	foresee(opcode, own, region, at, length);
	post_rdma(&pair->peer, opcode, part_of(own, 0, length), place_in(region, at), IB_SEND_SIGNALED);
	expect_success(&pair->peer);
	compare(own);
	compare(region);
}

void expect_open(struct pair *pair, struct region *region)
{
	transfer(pair, IB_WR_RDMA_WRITE, region, 0, TRIAL_LENGTH);
	transfer(pair, IB_WR_RDMA_READ, region, 0, TRIAL_LENGTH);
}

/* The owner refuses this request of the peer's, and no byte changes. Connects the two again. */
void expect_refusal(struct pair *pair, u32 number, enum ib_wc_status status)
{
	await(state_of(&pair->owner) == IB_QPS_ERR);
	/* ib_qib never sends a fatal NAK. This spares the wait for the retries to end. */
	if (!pair->is_loopback)
		move(&pair->peer, IB_QPS_ERR);
	expect_failure(&pair->peer, number, pair->is_loopback ? status : IB_WC_WR_FLUSH_ERR);
	for (int i = 0; i < SLOTS; i++) {
		compare(&pair->owner.regions[i]);
		compare(&pair->peer.regions[i]);
	}
	reconnect(pair, LONG_TIMEOUT);
}

/* Tries two bytes. */
void expect_closed(struct pair *pair, enum ib_wr_opcode opcode, struct place place)
{
	struct region *own = pair->peer.regions;

	scramble(own);
	expect_refusal(pair, post_rdma(&pair->peer, opcode, part_of(own, 0, 2), place, 0), IB_WC_REM_ACCESS_ERR);
}

void expect_invalid(struct pair *pair, struct region *region)
{
	expect_closed(pair, IB_WR_RDMA_WRITE, place_in(region, 0));
	expect_closed(pair, IB_WR_RDMA_READ, place_in(region, 0));
}
