// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Lesson 13: share a list and a send buffer between a handler and processes, on two CPUs. */
#include "chip.h"

#define ANSWER_TIME (2 * HZ)
#define CONTEXT_0_HAS_PACKETS FIELD_PREP(IntStatus_RcvAvail, 1)

/* Sends query->mad, and sleeps until its answer has taken its place. Returns 0 or -ETIMEDOUT. */
int ask(struct chip *chip, struct query *query)
{
	int error = -ETIMEDOUT;

	/* YOURS: list the query and send it; wait; leave it off the list, whether it was answered or not. */
	spin_lock_irq(&chip->lock);
	list_add_tail(&query->node, &chip->queries);
	send_smp(chip, query->mad);
	spin_unlock_irq(&chip->lock);

	wait_for_completion_timeout(&query->answered, ANSWER_TIME);

	/* The answer may have come just after the time ran out, so only the list can tell. */
	spin_lock_irq(&chip->lock);
	if (list_empty(&query->node))
		error = 0;
	else
		list_del(&query->node);
	spin_unlock_irq(&chip->lock);
	/* END */
	return error;
}

/* The caller holds the lock. Nobody may be waiting for this answer any more. */
static void take_response(struct chip *chip, const u8 mad[MAD_BYTES])
{
	struct query *query;

	/* YOURS: find the query with this transaction, give it the answer, take it off the list, and wake its process. */
	list_for_each_entry(query, &chip->queries, node) {
		if (transaction_of(query->mad) == transaction_of(mad)) {
			memcpy(query->mad, mad, MAD_BYTES);
			list_del_init(&query->node);
			complete(&query->answered);
			return;
		}
	}
	/* END */
}

/* The caller holds the lock. */
static void take_mad(struct chip *chip, u8 mad[MAD_BYTES])
{
	if (is_response(mad))
		take_response(chip, mad);
#if LESSON >= 15
	else
		answer_smp(chip, mad);
#endif
}

static irqreturn_t on_receive_interrupt(int irq, void *data)
{
	u8 mad[MAD_BYTES] __aligned(8);
	struct chip *chip = data;

	write_reg(chip, IntClear, CONTEXT_0_HAS_PACKETS);
	/* YOURS: give take_mad() every packet that has come. */
	while (receive_mad(chip, mad)) {
		spin_lock(&chip->lock);
		take_mad(chip, mad);
		spin_unlock(&chip->lock);
	}
	/* END */
	return IRQ_HANDLED;
}

int start_queries(struct chip *chip)
{
	int error = request_irq(pci_irq_vector(chip->pdev, RECEIVE_VECTOR), on_receive_interrupt, 0, KBUILD_MODNAME, chip);

	if (error)
		return error;
	route(chip, CONTEXT_0_HAS_PACKETS, RECEIVE_VECTOR);
	change_reg(chip, RcvCtrl, 0, FIELD_PREP(RcvCtrl_IntrAvail, 1));
	change_reg(chip, IntMask, 0, CONTEXT_0_HAS_PACKETS);
	return 0;
}

void stop_queries(struct chip *chip)
{
	change_reg(chip, IntMask, CONTEXT_0_HAS_PACKETS, 0);
	free_irq(pci_irq_vector(chip->pdev, RECEIVE_VECTOR), chip);
}
