/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* What lessons 10 to 15 share. `qibemu learn check` brings its own copy of this file, so changes to it have no effect. */
#pragma once
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/bitfield.h>
#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/slab.h>
#include <linux/workqueue.h>
#if LESSON >= 14
#include <rdma/ib_smi.h>
#include <rdma/ib_verbs.h>
#endif

#include "regs.h"

enum { LINK_VECTOR, RECEIVE_VECTOR, VECTORS };
enum link_state { DOWN, INIT, ARMED, ACTIVE };
enum { BUFFERS = 8, BUFFER_BYTES = 2048, MAD_BYTES = 256, PKEYS = 4 };

/* All that the driver knows of one card. It uses only the first port. */
struct chip {
	/* Lesson 10 */
	struct pci_dev *pdev;
	void __iomem *bar;

	/* Lesson 11 */
	struct work_struct link_work;
	enum link_state link; /* as link_changed() was last told */

	/* Lesson 12 */
	__le32 *queue;
	dma_addr_t queue_address;
	struct buffer {
		u8 *bytes;
		dma_addr_t address;
	} buffers[BUFFERS];
	unsigned long received; /* counts the queue's entries, and never wraps at its size */

	/* Lesson 13. start_chip() initialises these. The lock guards the list, each query that is on it, the send buffer, and `port`. */
	spinlock_t lock;
	struct list_head queries;

	/* Lessons 14 and 15. The numbers are in the processor's byte order. */
	struct ib_device *ibdev;
	u64 guid;
	struct port {
		u64 prefix;
		u16 lid, sm_lid, pkeys[PKEYS];
		u8 lmc, mtu;
	} port;
};

/* A question to the subnet, whose answer takes its place in `mad`. */
struct query {
	struct list_head node;
	struct completion answered;
	u8 mad[MAD_BYTES] __aligned(8);
};

/* ---- From chip.c. Take a register's fields apart with FIELD_GET(), and put them together with FIELD_PREP(). */

u64 read_reg(struct chip *chip, u32 offset);
void write_reg(struct chip *chip, u32 offset, u64 value);
/* Clears some bits of a register, and then sets some. */
void change_reg(struct chip *chip, u32 offset, u64 clear, u64 set);

/* Resets the chip, starts the parts of the later lessons, and trains the link. If it fails, it has undone all that. */
int start_chip(struct chip *chip);
void stop_chip(struct chip *chip);
/* The files `board`, `state` and `ask`, in the card's folder in sysfs. */
extern const struct attribute_group *chip_groups[];

/* Sends one cause, given as its mask in IntStatus, to a vector. */
void route(struct chip *chip, u64 cause, int vector);

void train_link(struct chip *chip);
enum link_state link_state(struct chip *chip);
void move_link(struct chip *chip, enum link_state wanted);
/* Takes the link's new state. It may sleep. */
void link_changed(struct chip *chip, enum link_state state);

/* From lesson 13 on, the caller holds the lock. */
void send_smp(struct chip *chip, const u8 mad[MAD_BYTES]);
/* A response has the transaction of its request. */
u64 transaction_of(const u8 mad[MAD_BYTES]);
bool is_response(const u8 mad[MAD_BYTES]);

/* ---- Yours. Each start_ function returns 0, or else undoes its own work and returns an error such as -ENOMEM. */

int start_interrupts(struct chip *chip); /* 11 */
void stop_interrupts(struct chip *chip);
int start_dma(struct chip *chip); /* 12 */
void stop_dma(struct chip *chip);
bool receive_mad(struct chip *chip, u8 mad[MAD_BYTES]);
int start_queries(struct chip *chip); /* 13 */
void stop_queries(struct chip *chip);
int ask(struct chip *chip, struct query *query);
int start_ibdev(struct chip *chip); /* 14 */
void stop_ibdev(struct chip *chip);
void answer_smp(struct chip *chip, u8 mad[MAD_BYTES]); /* 15 */
void report_link(struct chip *chip, enum link_state before, enum link_state now);

#include "strict.h"
