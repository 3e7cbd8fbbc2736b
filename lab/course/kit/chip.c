// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* What lessons 1 to 9 have taught, now in the kernel. `qibemu learn check` brings its own copy of this file. */
#define IN_THE_KIT
#include "chip.h"

#include <linux/iopoll.h>

u64 read_reg(struct chip *chip, u32 offset)
{
	u64 value = readq(chip->bar + offset);

	strict_has_read(chip, offset, value);
	return value;
}

void write_reg(struct chip *chip, u32 offset, u64 value)
{
	writeq(value, chip->bar + offset);
	strict_has_written(offset);
}

void change_reg(struct chip *chip, u32 offset, u64 clear, u64 set)
{
	write_reg(chip, offset, (read_reg(chip, offset) & ~clear) | set);
}

void route(struct chip *chip, u64 cause, int vector)
{
	int bit = __ffs64(cause), shift = bit % 12 * 5;

	change_reg(chip, IntRedirect + bit / 12 * 8, 31ull << shift, (u64)vector << shift);
}

/* ---- The EEPROM, as in lesson 3. */

enum { SCL = 1, SDA = 2, EEPROM = 0x51, GUID_OFFSET = 3 };

static void set_lines(struct chip *chip, u64 high)
{
	write_reg(chip, EXTCtrl, FIELD_PREP(EXTCtrl_GPIOOe, (SCL | SDA) & ~high));
}

/* Eight bits and their acknowledgement. */
static u8 exchange_byte(struct chip *chip, u8 offered, bool acknowledges)
{
	unsigned int bits = offered << 1 | !acknowledges, seen = 0;

	for (int bit = 8; bit >= 0; bit--) {
		u64 sda = bits >> bit & 1 ? SDA : 0;

		set_lines(chip, sda);
		set_lines(chip, sda | SCL);
		seen = seen << 1 | !!(FIELD_GET(EXTStatus_GPIOIn, read_reg(chip, EXTStatus)) & SDA);
		set_lines(chip, sda);
	}
	return seen >> 1;
}

static void address_eeprom(struct chip *chip, bool reads)
{
	set_lines(chip, SCL | SDA);
	set_lines(chip, SCL);
	set_lines(chip, 0);
	exchange_byte(chip, EEPROM << 1 | reads, false);
}

static u64 read_guid(struct chip *chip)
{
	u64 guid = 0;

	address_eeprom(chip, false);
	exchange_byte(chip, GUID_OFFSET, false);
	address_eeprom(chip, true);
	for (int i = 0; i < 8; i++)
		guid = guid << 8 | exchange_byte(chip, 0xff, i < 7);
	set_lines(chip, 0);
	set_lines(chip, SCL);
	set_lines(chip, SCL | SDA);
	return guid;
}

/* ---- The link, as in lesson 5. */

static const char *const link_names[] = { "Down", "Init", "Armed", "Active" };

enum link_state link_state(struct chip *chip)
{
	return FIELD_GET(IBCStatusA_0_LinkState, read_reg(chip, IBCStatusA_0));
}

void move_link(struct chip *chip, enum link_state wanted)
{
	change_reg(chip, IBCCtrlA_0, 0, FIELD_PREP(IBCCtrlA_0_LinkCmd, wanted));
}

void train_link(struct chip *chip)
{
	enum { POLL = 2, FOUR_LANES_ONLY = 1, LONGEST_PACKET_WORDS = 256 };

	write_reg(chip, SendCtrl_0, SendCtrl_0_SendEnable);
	write_reg(chip, IBCCtrlB_0, FIELD_PREP(IBCCtrlB_0_IB_NUM_CHANNELS, FOUR_LANES_ONLY) | IBCCtrlB_0_SD_SPEED_SDR |
				    IBCCtrlB_0_SD_SPEED_DDR | IBCCtrlB_0_SD_SPEED_QDR);
	write_reg(chip, IBCCtrlA_0, IBCCtrlA_0_IBLinkEn | FIELD_PREP(IBCCtrlA_0_MaxPktLen, LONGEST_PACKET_WORDS) |
				    FIELD_PREP(IBCCtrlA_0_LinkInitCmd, POLL));
}

void link_changed(struct chip *chip, enum link_state state)
{
	enum link_state before = xchg(&chip->link, state % ARRAY_SIZE(link_names));

	if (state == before)
		return;
	dev_info(&chip->pdev->dev, "the link is %s\n", link_names[chip->link]);
#if LESSON >= 15
	report_link(chip, before, state);
#endif
	/* This stands for slow work, such as reading the cable's module. */
	if (LESSON == 11 && strict_may_sleep("link_changed()"))
		msleep(200);
}

/* ---- SMPs, as in lesson 6. */

enum { METHOD = 3, TRANSACTION = 8 };

void send_smp(struct chip *chip, const u8 mad[MAD_BYTES])
{
	enum { BUFFER = 0x1c0000, AVAILABILITY = SendBufAvail + 160 / 32 * 8, HEADERS = 28, ICRC = 4 };
	enum { WORDS = (HEADERS + MAD_BYTES + ICRC) / 4 };
	u8 packet[HEADERS + MAD_BYTES] __aligned(4) = { 0xf0, 2, 0xff, 0xff, 0, WORDS, 0xff, 0xff, 0x64, 0, 0xff, 0xff };
	u64 before, now;

	before = read_reg(chip, AVAILABILITY);
	memcpy(packet + HEADERS, mad, MAD_BYTES);
	write_reg(chip, BUFFER, PBC_VL15 | FIELD_PREP(PBC_Length, WORDS));
	__iowrite32_copy(chip->bar + BUFFER + 8, packet, sizeof(packet) / 4);
	read_poll_timeout_atomic(read_reg, now, (now ^ before) & 1, 1, 1000, false, chip, AVAILABILITY);
}

u64 transaction_of(const u8 mad[MAD_BYTES])
{
	__be64 transaction;

	memcpy(&transaction, mad + TRANSACTION, sizeof(transaction));
	return be64_to_cpu(transaction);
}

bool is_response(const u8 mad[MAD_BYTES])
{
	return mad[METHOD] & 0x80;
}

/* A Get of the neighbour's NodeInfo, with a new transaction. */
static void make_question(u8 mad[MAD_BYTES])
{
	static const u8 get_node_info[MAD_BYTES] = { 1, 0x81, 1, 1, [6] = 1, 1, [17] = 0x11, [32 ... 35] = 0xff, [129] = 1 };
	static atomic64_t count;
	__be64 transaction = cpu_to_be64(atomic64_inc_return(&count));

	memcpy(mad, get_node_info, MAD_BYTES);
	memcpy(mad + TRANSACTION, &transaction, sizeof(transaction));
}

/* ---- The files in sysfs. */

static ssize_t board_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return sysfs_emit(text, "%llu\n", FIELD_GET(Revision_BoardID, read_reg(dev_get_drvdata(device), Revision)));
}

static ssize_t state_show(struct device *device, struct device_attribute *attribute, char *text)
{
	struct chip *chip = dev_get_drvdata(device);

	return sysfs_emit(text, "%s\n", link_names[READ_ONCE(chip->link)]);
}

static int exchange(struct chip *chip, struct query *query)
{
#if LESSON >= 13
	return strict_has_asked(chip, query, ask(chip, query));
#elif LESSON == 12
	bool has_come;

	send_smp(chip, query->mad);
	return read_poll_timeout(receive_mad, has_come, has_come, 1000, 2 * USEC_PER_SEC, false, chip, query->mad);
#else
	return -EOPNOTSUPP;
#endif
}

/* Takes a number, and asks the neighbour so many questions. It fails with EBADMSG if one gets another's answer. */
static ssize_t ask_store(struct device *device, struct device_attribute *attribute, const char *text, size_t length)
{
	unsigned int count;
	int error = kstrtouint(text, 10, &count);

	while (!error && count--) {
		struct query query = { .node = LIST_HEAD_INIT(query.node) };
		u64 transaction;

		init_completion(&query.answered);
		make_question(query.mad);
		transaction = transaction_of(query.mad);
		error = exchange(dev_get_drvdata(device), &query);
		if (!error && !(is_response(query.mad) && transaction_of(query.mad) == transaction))
			error = -EBADMSG;
	}
	return error ?: length;
}

static DEVICE_ATTR_RO(board);
static DEVICE_ATTR_RO(state);
static DEVICE_ATTR_WO(ask);
static struct attribute *attributes[] = { &dev_attr_board.attr, &dev_attr_state.attr, &dev_attr_ask.attr, NULL };
static const struct attribute_group group = { .attrs = attributes };
const struct attribute_group *chip_groups[] = { &group, NULL };

/* ---- Starting and stopping. */

static void reset(struct chip *chip)
{
	write_reg(chip, Control, Control_SyncReset);
	read_reg(chip, Scratch);
}

static int start_board(struct chip *chip)
{
	reset(chip);
	spin_lock_init(&chip->lock);
	INIT_LIST_HEAD(&chip->queries);
	chip->port = (struct port){ .prefix = 0xfe80ull << 48, .pkeys = { 0xffff }, .mtu = 1 };
	if (LESSON >= 14)
		chip->guid = read_guid(chip);
	return 0;
}

/* The handlers use the rings and the InfiniBand device, so they start last and stop first. */
static const struct {
	int (*start)(struct chip *chip);
	void (*stop)(struct chip *chip);
} parts[] = {
	{ start_board, reset },
#if LESSON >= 12
	{ start_dma, stop_dma },
#endif
#if LESSON >= 14
	{ start_ibdev, stop_ibdev },
#endif
#if LESSON >= 11
	{ start_interrupts, stop_interrupts },
#endif
#if LESSON >= 13
	{ start_queries, stop_queries },
#endif
};

static void stop_parts(struct chip *chip, int count)
{
	while (count--)
		parts[count].stop(chip);
}

int start_chip(struct chip *chip)
{
	strict_starts(chip);
	for (int i = 0; i < ARRAY_SIZE(parts); i++) {
		int error = parts[i].start(chip);

		if (error) {
			strict_has_returned(error);
			stop_parts(chip, i);
			strict_has_stopped(chip);
			return error;
		}
	}
	train_link(chip);
	return 0;
}

void stop_chip(struct chip *chip)
{
	strict_stops(chip);
	stop_parts(chip, ARRAY_SIZE(parts));
	strict_has_stopped(chip);
}

MODULE_DESCRIPTION("A learner's driver for the QLogic IBA7322");
MODULE_LICENSE("Dual BSD/GPL");
