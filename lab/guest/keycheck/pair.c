// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* The two ends, their connection and their memory. For rdmavt a DMA address is a kernel address, so none is unmapped. */
#include <linux/vmalloc.h>
#include "keycheck.h"

enum { LAST_PSN = 0xffffff, PSNS_PER_CONNECTION = 1 << 16, READS = 4, RNR_WAIT_640_US = 12, FOR_EVER = 7 };

/* Keeps an object that was made, and says whether it was. */
#define keep(field, made) ({ \
	typeof(field) object = made; \
	field = IS_ERR(object) ? NULL : object; \
	holds(object ? PTR_ERR_OR_ZERO(object) : -ENOMEM, 0, #made, __func__, __LINE__); \
})

void fill(u8 *bytes, u32 length, u32 seed)
{
	u64 state = (seed + 1ULL) * GOLDEN_RATIO_64;

	for (u32 at = 0; at < length; at += sizeof(state)) {
		state = (state ^ state >> 29) * GOLDEN_RATIO_64 + 1;
		*(u64 *)(bytes + at) = state;
	}
}

void scramble(struct region *region)
{
	static atomic_t seed;

	fill(region->wanted, region->size, atomic_dec_return(&seed));
	memcpy(region->bytes, region->wanted, region->size);
}

void compare(struct region *region)
{
	u32 first_wrong_byte = memcmp(region->bytes, region->wanted, region->size) ? 0 : region->size;

	while (first_wrong_byte < region->size && region->bytes[first_wrong_byte] == region->wanted[first_wrong_byte])
		first_wrong_byte++;
	expect(first_wrong_byte, region->size);
}

void map(struct region *region, u32 offset, u32 length)
{
	u32 count = DIV_ROUND_UP(offset_in_page(offset) + length, PAGE_SIZE), at = offset;

	sg_init_table(region->pieces, count);
	for (int i = 0; i < count; i++) {
		u32 part = min_t(u32, offset + length - at, PAGE_SIZE - offset_in_page(at));

		sg_set_page(&region->pieces[i], vmalloc_to_page(region->bytes + at), part, offset_in_page(at));
		at += part;
	}
	expect(ib_dma_map_sg(region->mr->device, region->pieces, count, DMA_BIDIRECTIONAL), count);
	expect(ib_map_mr_sg(region->mr, region->pieces, count, NULL, PAGE_SIZE), count);
	region->offset = offset;
}

struct place place_in(struct region *region, u32 at)
{
	return (struct place){ region->mr->iova + at, region->mr->rkey };
}

struct ib_sge part_of(struct region *region, u32 at, u32 length)
{
	return (struct ib_sge){ region->mr->iova + at, length, region->mr->lkey };
}

static bool open_region(struct region *region, struct ib_pd *pd, u32 pages)
{
	region->size = pages * PAGE_SIZE;
	if (!keep(region->bytes, vmalloc(region->size)) || !keep(region->wanted, vmalloc(region->size)) ||
	    !keep(region->pieces, kcalloc(pages, sizeof(*region->pieces), GFP_KERNEL)) ||
	    !keep(region->mr, ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, pages)))
		return false;
	scramble(region);
	map(region, 0, region->size);
	return true;
}

static bool open_end(struct end *end, struct ib_device *device, u32 port, u32 regions, u32 pages)
{
	struct ib_cq_init_attr queue = { .cqe = DEPTH };
	struct ib_qp_init_attr wanted = {
		.qp_type = IB_QPT_RC,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = SLOTS, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	end->port = port;
	if (!keep(end->pd, ib_alloc_pd(device, 0)) || !keep(end->send_cq, ib_create_cq(device, NULL, NULL, NULL, &queue)) ||
	    !keep(end->receive_cq, ib_create_cq(device, NULL, NULL, NULL, &queue)))
		return false;
	for (int i = 0; i < regions; i++)
		if (!open_region(&end->regions[i], end->pd, pages))
			return false;
	wanted.send_cq = end->send_cq;
	wanted.recv_cq = end->receive_cq;
	return keep(end->qp, ib_create_qp(end->pd, &wanted));
}

static void close_end(struct end *end)
{
	if (end->qp)
		expect(ib_destroy_qp(end->qp), 0);
	for (struct region *region = end->regions; region < end->regions + SLOTS; region++) {
		/* This fails if the driver has kept a reference. */
		if (region->mr)
			expect(ib_dereg_mr(region->mr), 0);
		kfree(region->pieces);
		vfree(region->wanted);
		vfree(region->bytes);
	}
	if (end->receive_cq)
		ib_destroy_cq(end->receive_cq);
	if (end->send_cq)
		ib_destroy_cq(end->send_cq);
	if (end->pd)
		ib_dealloc_pd(end->pd);
}

struct pair *open_pair(struct ib_device *device, bool is_loopback, u32 regions, u32 pages)
{
	struct pair *pair;

	if (!keep(pair, kzalloc(sizeof(*pair), GFP_KERNEL)))
		return NULL;
	pair->is_loopback = is_loopback;
	if (open_end(&pair->owner, device, 1, regions, pages) &&
	    open_end(&pair->peer, device, is_loopback ? 1 : 2, regions, pages))
		return pair;
	close_pair(pair);
	return NULL;
}

void close_pair(struct pair *pair)
{
	close_end(&pair->owner);
	close_end(&pair->peer);
	kfree(pair);
}

void move(struct end *end, enum ib_qp_state state)
{
	expect(ib_modify_qp(end->qp, &(struct ib_qp_attr){ .qp_state = state }, IB_QP_STATE), 0);
}

enum ib_qp_state state_of(struct end *end)
{
	struct ib_qp_init_attr unused;
	struct ib_qp_attr found = {};

	expect(ib_query_qp(end->qp, &found, IB_QP_STATE, &unused), 0);
	return found.qp_state;
}

static void connect(struct end *end, struct end *other, u32 psn, enum ack_timeout timeout)
{
	static const int masks[] = {
		[IB_QPS_INIT] = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
		[IB_QPS_RTR] = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC |
			       IB_QP_MIN_RNR_TIMER,
		[IB_QPS_RTS] = IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_SQ_PSN | IB_QP_MAX_QP_RD_ATOMIC,
	};
	struct ib_port_attr port = {};
	struct ib_qp_attr wanted = {
		.port_num = end->port,
		.qp_access_flags = ALL_ACCESS,
		.ah_attr = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = end->port },
		.path_mtu = ib_mtu_int_to_enum(MTU),
		.dest_qp_num = other->qp->qp_num,
		.rq_psn = psn,
		.sq_psn = psn,
		.max_dest_rd_atomic = READS,
		.max_rd_atomic = READS,
		.min_rnr_timer = RNR_WAIT_640_US,
		.timeout = timeout,
		.retry_cnt = 7,
		.rnr_retry = FOR_EVER,
	};

	expect(ib_query_port(end->qp->device, other->port, &port), 0);
	rdma_ah_set_dlid(&wanted.ah_attr, port.lid);
	for (wanted.qp_state = IB_QPS_INIT; wanted.qp_state <= IB_QPS_RTS; wanted.qp_state++)
		expect(ib_modify_qp(end->qp, &wanted, IB_QP_STATE | masks[wanted.qp_state]), 0);
	end->completed = end->posted;
	end->sent = end->awaited = end->received = 0;
}

/* The first connection wraps its PSNs at once. Later ones start further on, so that a late packet is a duplicate. */
void reconnect(struct pair *pair, enum ack_timeout timeout)
{
	u32 psn = (LAST_PSN + pair->connections++ * PSNS_PER_CONNECTION) & LAST_PSN;

	move(&pair->owner, IB_QPS_RESET);
	move(&pair->peer, IB_QPS_RESET);
	connect(&pair->owner, &pair->peer, psn, timeout);
	connect(&pair->peer, &pair->owner, psn, timeout);
}
