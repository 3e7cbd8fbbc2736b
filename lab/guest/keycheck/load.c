// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Traffic like a storage protocol's, with several commands under way. The owner registers a region and sends a command.
 * The peer writes or reads it, and replies. A lost invalidation fails the next registration, and a repeated one is stale.
 */
#include <linux/module.h>
#include <linux/prandom.h>
#include "keycheck.h"

static uint batches = 30;
module_param(batches, uint, 0644);
MODULE_PARM_DESC(batches, "The length of the check named load");

struct command {
	enum ib_wr_opcode transfer, reply;
	u32 length, reply_length;
};

static u32 below(struct rnd_state *random, u32 limit)
{
	return prandom_u32_state(random) % limit;
}

static int maybe(struct rnd_state *random, int flag)
{
	return below(random, 2) ? flag : 0;
}

static void register_somewhere(struct end *end, struct region *region, u32 length, struct rnd_state *random)
{
	scramble(region);
	map(region, below(random, region->size - length + 1), length);
	post_registration(end, region, ALL_ACCESS, maybe(random, IB_SEND_SIGNALED));
}

static struct command ask(struct end *owner, struct region *region, struct rnd_state *random)
{
	struct command command = {
		.transfer = below(random, 2) ? IB_WR_RDMA_READ : IB_WR_RDMA_WRITE,
		.reply = below(random, 4) ? IB_WR_SEND_WITH_INV : IB_WR_SEND,
		.length = 1 + below(random, region->size >> below(random, 6)),
		.reply_length = below(random, 2 * MTU),
	};

	post_receive(owner);
	register_somewhere(owner, region, command.length, random);
	post_message(owner, IB_WR_SEND_WITH_IMM, 64, region->mr->rkey, IB_SEND_SIGNALED);
	return command;
}

static void serve(struct pair *pair, int slot, struct command *command, struct rnd_state *random)
{
	struct end *peer = &pair->peer;
	struct region *region = &pair->owner.regions[slot], *own = &peer->regions[slot];
	int fence = command->transfer == IB_WR_RDMA_READ ? IB_SEND_FENCE : 0;

	/* Often too late, which costs an RNR NAK. */
	post_receive(peer);
	expect_message(peer, IB_WR_SEND_WITH_IMM, 64, region->mr->rkey);
	post_invalidation(peer, own->mr->rkey, maybe(random, IB_SEND_SIGNALED) | maybe(random, IB_SEND_FENCE));
	register_somewhere(peer, own, command->length, random);
	foresee(command->transfer, own, region, 0, command->length);
	post_rdma(peer, command->transfer, part_of(own, 0, command->length), place_in(region, 0),
		  maybe(random, IB_SEND_SIGNALED));
	post_message(peer, command->reply, command->reply_length, region->mr->rkey, IB_SEND_SIGNALED | fence);
}

static void finish(struct pair *pair, int slot, struct command *command, struct rnd_state *random)
{
	struct region *region = &pair->owner.regions[slot];

	expect_message(&pair->owner, command->reply, command->reply_length, region->mr->rkey);
	compare(region);
	compare(&pair->peer.regions[slot]);
	if (command->reply == IB_WR_SEND)
		post_invalidation(&pair->owner, region->mr->rkey, maybe(random, IB_SEND_SIGNALED) | maybe(random, IB_SEND_FENCE));
}

void check_load(struct pair *pair)
{
	struct command commands[SLOTS];
	struct rnd_state random;

	prandom_seed_state(&random, pair->owner.qp->qp_num);
	reconnect(pair, pair->is_loopback ? LONG_TIMEOUT : LOSSY_TIMEOUT);
	for (int batch = 0; batch < batches && !READ_ONCE(has_failed); batch++) {
		for (int slot = 0; slot < SLOTS; slot++)
			commands[slot] = ask(&pair->owner, &pair->owner.regions[slot], &random);
		for (int slot = 0; slot < SLOTS; slot++)
			serve(pair, slot, &commands[slot], &random);
		for (int slot = 0; slot < SLOTS; slot++)
			finish(pair, slot, &commands[slot], &random);
		expect_success(&pair->owner);
		expect_success(&pair->peer);
	}
}
