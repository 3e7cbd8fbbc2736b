// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Registrations and invalidations as entries of the send queue: their order, and the states of the queue pair. */
#include "keycheck.h"

/* Holds up the owner's queue, with a Send for which there is no receive request. */
static u32 hold_up(struct pair *pair)
{
	return post_message(&pair->owner, IB_WR_SEND, MTU + 1, 0, IB_SEND_SIGNALED);
}

static void let_go(struct pair *pair)
{
	expect_no_completion(&pair->owner);
	post_receive(&pair->peer);
	expect_message(&pair->peer, IB_WR_SEND, MTU + 1, 0);
}

void check_order(struct pair *pair)
{
	struct end *owner = &pair->owner, *peer = &pair->peer;
	struct region *region = owner->regions;

	/* Each choice of which are signalled. The queue wraps on the way. */
	for (int choice = 0; choice < 16; choice++) {
		int flags[4];

		for (int i = 0; i < ARRAY_SIZE(flags); i++)
			flags[i] = choice & BIT(i) ? IB_SEND_SIGNALED : 0;
		scramble(region);
		hold_up(pair);
		post_registration(owner, region, ALL_ACCESS, flags[0]);
		foresee(IB_WR_RDMA_WRITE, region, peer->regions, choice, PAGE_SIZE);
		post_rdma(owner, IB_WR_RDMA_WRITE, part_of(region, 0, PAGE_SIZE), place_in(peer->regions, choice), flags[1]);
		post_invalidation(owner, region->mr->rkey, flags[2] | IB_SEND_FENCE);
		post_registration(owner, region, ALL_ACCESS, flags[3]);
		post_invalidation(owner, region->mr->rkey, IB_SEND_SIGNALED);
		let_go(pair);
		expect_success(owner);
		compare(peer->regions);
	}

	/* They need no peer. */
	move(peer, IB_QPS_RESET);
	for (int i = 0; i < DEPTH; i++) {
		post_registration(owner, region, ALL_ACCESS, 0);
		post_invalidation(owner, region->mr->rkey, IB_SEND_SIGNALED);
		expect_success(owner);
	}
}

void check_fence(struct pair *pair)
{
	struct end *owner = &pair->owner;
	struct region *region = owner->regions;
	u32 key = offer(owner, region, ALL_ACCESS);

	hold_up(pair);
	post_invalidation(owner, key, IB_SEND_FENCE | IB_SEND_SIGNALED);
	expect_open(pair, region);
	let_go(pair);
	expect_success(owner);
	expect_invalid(pair, region);

	/* The invalidation that waits must spare the registration behind it, even one with the same key. */
	key = offer(owner, region, ALL_ACCESS);
	hold_up(pair);
	post_invalidation(owner, key, IB_SEND_FENCE | IB_SEND_SIGNALED);
	ib_update_fast_reg_key(region->mr, key - 1);
	post_registration(owner, region, ALL_ACCESS, IB_SEND_SIGNALED);
	let_go(pair);
	expect_success(owner);
	expect_open(pair, region);

	/* Nor may it count as stale, if the region was invalid already. */
	post_invalidation(owner, key, 0);
	hold_up(pair);
	post_invalidation(owner, key, IB_SEND_FENCE);
	post_registration(owner, region, ALL_ACCESS, IB_SEND_SIGNALED);
	let_go(pair);
	expect_success(owner);
	expect_open(pair, region);
}

void check_flush(struct pair *pair)
{
	struct end *owner = &pair->owner, *peer = &pair->peer;
	struct region *valid = &owner->regions[0], *invalid = &owner->regions[1];
	u32 key = offer(owner, valid, ALL_ACCESS), first = hold_up(pair);

	for (int i = 0; i < DEPTH / 2; i++)
		post_invalidation(owner, key, IB_SEND_FENCE);
	/* A protocol disconnects and then drains, so the second change of state meets the flush. */
	for (int i = 0; i < DEPTH; i++)
		move(owner, IB_QPS_ERR);
	post_invalidation(owner, key, 0);
	post_registration(owner, invalid, ALL_ACCESS, 0);
	post_rdma(owner, IB_WR_RDMA_READ, part_of(invalid, 0, MTU), place_in(peer->regions, 0), 0);
	post_message(owner, IB_WR_SEND_WITH_INV, 1, peer->regions->mr->rkey, 0);
	expect_failure(owner, first, IB_WC_WR_FLUSH_ERR);

	reconnect(pair, LONG_TIMEOUT);
	expect_open(pair, valid);
	expect_invalid(pair, invalid);
}

/* A reset drops requests with no completion and no effect, and forgets that one was to fail. Keys outlast it. */
void check_reset(struct pair *pair)
{
	struct end *owner = &pair->owner;
	struct region *region = owner->regions;

	for (int round = 0; round < 3; round++) {
		u32 key = offer(owner, region, ALL_ACCESS);

		hold_up(pair);
		post_invalidation(owner, key, IB_SEND_FENCE | IB_SEND_SIGNALED);
		post_invalidation(owner, key ^ 1, IB_SEND_SIGNALED);
		reconnect(pair, LONG_TIMEOUT);
		expect_no_completion(owner);
		expect_open(pair, region);
		post_invalidation(owner, key, IB_SEND_SIGNALED);
		expect_success(owner);
	}
	expect_invalid(pair, region);
}
