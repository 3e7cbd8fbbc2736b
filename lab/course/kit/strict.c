// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* The judge's part of the module: see strict.h. It brings about each race, so that none is left to chance. */
#define IN_THE_KIT
#include "chip.h"

#include <linux/iopoll.h>
#include <linux/irq.h>
#include <linux/sched/task_stack.h>

/* The guest has one card. */
static struct chip *running;
static bool is_stopping;
/* RcvCtrl_0 has been written, and no register read since. */
static bool is_unflushed;

static int mistakes;
module_param(mistakes, int, 0444);

/* Later mistakes mostly follow from the first. */
#define complain(format, ...) ({ if (!xchg(&mistakes, 1)) pr_err("mistake: " format "\n", ##__VA_ARGS__); })

/* ---- Calls that fail */

/* Counts down with each call in this lesson's file, and the one that brings it to 0 fails. */
static int fail_in;
module_param(fail_in, int, 0644);
static char failed[100];
module_param_string(failed, failed, sizeof(failed), 0444);

bool strict_fails(const char *call)
{
	if (!fail_in || !str_has_prefix(call, __stringify(LESSON)) || --fail_in)
		return false;
	strscpy(failed, call, sizeof(failed));
	return true;
}

void strict_has_returned(int error)
{
	if (error > 0)
		complain("a start_ function has returned %d, but only a negative number is an error", error);
}

/* ---- Memory that is held */

struct holding {
	struct list_head node;
	const char *call;
	void *memory;
	/* Only a streaming buffer has the rest. */
	u8 *copy;
	dma_addr_t address;
	size_t size;
	enum dma_data_direction way;
	bool is_with_cpu;
};

static LIST_HEAD(holdings);
static DEFINE_SPINLOCK(holdings_lock);

static struct holding *add_holding(struct holding facts)
{
	struct holding *holding = kmemdup(&facts, sizeof(facts), GFP_ATOMIC);
	unsigned long flags;

	BUG_ON(!holding);
	spin_lock_irqsave(&holdings_lock, flags);
	list_add_tail(&holding->node, &holdings);
	spin_unlock_irqrestore(&holdings_lock, flags);
	return holding;
}

/* The latest that has this memory, or with NULL, the streaming buffer that has this address. */
static struct holding *find_holding(const void *memory, dma_addr_t address, bool takes_it)
{
	struct holding *holding, *found = NULL;
	unsigned long flags;

	spin_lock_irqsave(&holdings_lock, flags);
	list_for_each_entry(holding, &holdings, node)
		if (memory ? holding->memory == memory : holding->copy && holding->address == address)
			found = holding;
	if (found && takes_it)
		list_del(&found->node);
	spin_unlock_irqrestore(&holdings_lock, flags);
	return found;
}

void *strict_keep(const char *call, void *memory)
{
	if (memory)
		add_holding((struct holding){ .call = call, .memory = memory });
	return memory;
}

void *strict_drop(const void *memory)
{
	struct holding *holding = memory ? find_holding(memory, 0, false) : NULL;

	if (memory && memory == running)
		complain("the chip's memory is freed before stop_chip() has been called");
	if (holding && holding->copy)
		complain("a buffer is freed while it is still mapped, by %s", holding->call);
	else if (holding)
		kfree(find_holding(memory, 0, true));
	return (void *)memory;
}

/* The latest call whose work has not been undone. The judge reads it while the driver is idle. */
static int show_held(char *text, const struct kernel_param *parameter)
{
	return sprintf(text, "%s\n", list_empty(&holdings) ? "" : list_last_entry(&holdings, struct holding, node)->call);
}

module_param_cb(held, &(const struct kernel_param_ops){ .get = show_held }, NULL, 0444);

/* ---- Streaming DMA */

dma_addr_t strict_map(const char *call, struct device *device, void *bytes, size_t size, enum dma_data_direction way)
{
	struct holding buffer = { .call = call, .memory = bytes, .size = size, .way = way };

	if (strict_fails(call))
		return DMA_MAPPING_ERROR;
	if (!virt_addr_valid(bytes) || object_is_on_stack(bytes)) {
		complain("%s is given memory that does not come from kmalloc()", call);
		return DMA_MAPPING_ERROR;
	}
	buffer.copy = kmemdup(bytes, size, GFP_ATOMIC);
	BUG_ON(!buffer.copy);
	buffer.address = dma_map_single(device, buffer.copy, size, way);
	BUG_ON(dma_mapping_error(device, buffer.address));
	return add_holding(buffer)->address;
}

void strict_hand_over(const char *call, enum strict_step step, struct device *device, dma_addr_t address, size_t size,
		      enum dma_data_direction way)
{
	struct holding *buffer = find_holding(NULL, address, step == STRICT_UNMAP);

	if (!buffer) {
		complain("%s is given an address that dma_map_single() has not returned, or that is unmapped by now", call);
		return;
	}
	if (way != buffer->way || size > buffer->size || (step == STRICT_UNMAP && size != buffer->size))
		complain("%s is given another size or direction than %s was", call, buffer->call);
	else if (step == STRICT_FOR_CPU && buffer->is_with_cpu)
		complain("%s takes a buffer that dma_sync_single_for_device() has not given back to the chip", call);
	buffer->is_with_cpu = step == STRICT_FOR_CPU;

	if (step == STRICT_FOR_DEVICE && buffer->way != DMA_FROM_DEVICE)
		memcpy(buffer->copy, buffer->memory, min(size, buffer->size));
	/* After a mistake, the memory may have been freed. */
	if (step != STRICT_FOR_DEVICE && buffer->way != DMA_TO_DEVICE && !mistakes)
		memcpy(buffer->memory, buffer->copy, min(size, buffer->size));
	if (step == STRICT_UNMAP) {
		dma_unmap_single(device, address, buffer->size, buffer->way);
		kfree(buffer->copy);
		kfree(buffer);
		strict_has_released();
	}
}

/* A packet could arrive at any moment. */
void strict_has_released(void)
{
	u64 control;

	if (!is_stopping)
		return;
	if (is_unflushed)
		complain("stop_dma() gives memory back while its write to RcvCtrl_0 may still be on its way; call read_reg() in between");
	control = read_reg(running, RcvCtrl_0);
	if (control & RcvCtrl_0_ContextEnable && control & RcvCtrl_0_RcvIBPortEnable)
		complain("stop_dma() gives memory back while the chip may still write to it; clear RcvCtrl_0 first");
}

/* ---- Contexts and locks */

bool strict_may_sleep(const char *call)
{
	bool may = !in_interrupt() && !irqs_disabled();

	if (!may)
		complain("%s may sleep, but is called from a handler or with interrupts off; leave it to the work", call);
	return may;
}

void strict_needs_lock(const char *call)
{
	if (!running || (spin_is_locked(&running->lock) && irqs_disabled()))
		return;
	if (!spin_is_locked(&running->lock)) {
		complain("%s is called without chip->lock, while another CPU may be using the same data", call);
		return;
	}
	/* That keeps the guest from hanging. */
	write_reg(running, IntMask, 0);
	complain("%s runs under chip->lock with interrupts on, so a handler on this CPU would wait for the lock for ever", call);
}

int strict_has_asked(struct chip *chip, struct query *query, int error)
{
	struct query *listed;
	unsigned long flags;

	spin_lock_irqsave(&chip->lock, flags);
	list_for_each_entry(listed, &chip->queries, node)
		if (listed == query) {
			complain("ask() has returned with its query still on the list, and the query's memory is about to go");
			list_del(&query->node);
			break;
		}
	spin_unlock_irqrestore(&chip->lock, flags);
	return error;
}

void strict_check_handlers(const char *call, struct pci_dev *pdev)
{
	for (int vector = 0; pdev->msix_enabled && vector < VECTORS; vector++) {
		int irq = pci_irq_vector(pdev, vector);

		if (irq > 0 && irq_has_action(irq))
			complain("%s is called while vector %d still has its handler; call free_irq() first", call, vector);
	}
}

/* ---- Races */

/* If set, the link goes from Init to Armed just after the driver has looked at it. */
static bool races;
module_param(races, bool, 0644);

void strict_has_written(u32 offset)
{
	is_unflushed |= is_stopping && offset == RcvCtrl_0;
}

void strict_has_read(struct chip *chip, u32 offset, u64 value)
{
	is_unflushed = false;
	if (races && offset == IBCStatusA_0 && FIELD_GET(IBCStatusA_0_LinkState, value) == INIT && xchg(&races, false))
		move_link(chip, ARMED);
}

void strict_starts(struct chip *chip)
{
	running = chip;
}

/* The link falls at the last moment, so that the work is under way. */
void strict_stops(struct chip *chip)
{
	enum link_state state;

	is_stopping = true;
	if (LESSON == 11 && chip->link != DOWN) {
		change_reg(chip, IBCCtrlA_0, IBCCtrlA_0_IBLinkEn, 0);
		read_poll_timeout(READ_ONCE, state, state == DOWN, 1000, USEC_PER_SEC, false, chip->link);
	}
}

/* The link comes back, which schedules the work again if the handler can still run. */
void strict_has_cancelled(void)
{
	enum link_state state;

	if (LESSON == 11 && is_stopping) {
		train_link(running);
		read_poll_timeout(READ_ONCE, state, state == INIT, 1000, USEC_PER_SEC / 2, false, running->link);
	}
}

void strict_has_stopped(struct chip *chip)
{
	if (chip->link_work.func && work_busy(&chip->link_work)) {
		complain("link_work still runs after stop_interrupts(), and would use a chip that is gone; cancel it once the handler is freed");
		cancel_work_sync(&chip->link_work);
	}
	running = NULL;
	is_stopping = false;
}
