/* What every lesson can use. `qibemu learn check` brings its own copy of this file, so changes to it have no effect. */
#pragma once
#define _GNU_SOURCE
#include <endian.h>
#include <err.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "regs.h"

/* ---- Registers. regs.h has each one's offset, such as IBCCtrlA_0, and each field's mask, such as IBCCtrlA_0_LinkCmd. */

/* Where BAR0 is mapped. Lesson 1 sets it. */
extern volatile uint8_t *bar0;

uint64_t read_reg(uint32_t offset);
void write_reg(uint32_t offset, uint64_t value);

/* A field's value in a word, and a word with only that field set. */
#define GET(mask, word) (((word) & (mask)) >> __builtin_ctzll(mask))
#define PUT(mask, value) ((uint64_t)(value) << __builtin_ctzll(mask) & (mask))

/* Polls, and ends the program if ten seconds go by. */
#define WAIT_FOR(condition) \
	for (long end_ = milliseconds() + patience(); !(condition); usleep(100)) \
		if (milliseconds() > end_) \
			errx(1, "%s:%d: waited in vain for %s", __FILE__, __LINE__, #condition)
long milliseconds(void);
long patience(void);

/* Gives a lesson's answer. The judge sees only the chip, so this writes it to Scratch. */
void report(uint64_t answer);

/* ---- VFIO, Linux's way to drive a device from a program. kit.c shows how each of these works. */

/* Hands the function at this PCI address, such as "0000:00:01.0", to vfio-pci. Returns its file. */
int open_device(const char *address);

/* Lets the device start transfers of its own: DMA, and MSI-X messages. */
void enable_bus_master(void);

/* Turns MSI-X on, and returns a file from which read_interrupts() learns of this vector's messages. */
int open_interrupt(int vector);

/* Waits up to ten seconds for a message. Returns how many have come. */
uint64_t read_interrupts(int file);

/* Zeroed memory that the device may reach. The IOMMU gives it another address than the processor's. */
struct dma {
	volatile void *memory;
	uint64_t address;
};
struct dma allocate_dma(size_t bytes);

/* ---- Packets, whose numbers are big-endian. */

void put_be(uint8_t *place, int bytes, uint64_t value);
uint64_t get_be(const uint8_t *place, int bytes);

/* Where the parts of a datagram start, and the length of a MAD. The chip adds the CRCs. */
enum { LRH = 0, BTH = 8, DETH = 20, PAYLOAD = 28, MAD_BYTES = 256 };

/* Where the fields of a directed-route SMP start, and its codes. */
enum {
	SMP_BASE_VERSION = 0, SMP_CLASS = 1, SMP_CLASS_VERSION = 2, SMP_METHOD = 3, SMP_STATUS = 4, SMP_HOP_POINTER = 6,
	SMP_HOP_COUNT = 7, SMP_TRANSACTION = 8, SMP_ATTRIBUTE = 16, SMP_SOURCE_LID = 32, SMP_DESTINATION_LID = 34,
	SMP_DATA = 64, SMP_PATH = 128, SMP_RETURN_PATH = 192,
};
enum { DIRECTED_ROUTE = 0x81, METHOD_GET = 1, METHOD_SET = 2, METHOD_RESPONSE = 0x81, PERMISSIVE_LID = 0xffff };
enum { NODE_DESCRIPTION = 0x10, NODE_INFO = 0x11, PORT_INFO = 0x15, PARTITION_TABLE = 0x16 };

/* ---- Yours: each lesson leaves something for the later ones. */

void map_chip(void);                         /* 1 */
int port_count(void);                        /* 2 */
uint64_t read_guid(void);                    /* 3 */
enum link_state { DOWN, INIT, ARMED, ACTIVE };
enum link_state link_state(void);            /* 5 */
void train_link(void);                       /* 5 */
void move_link(enum link_state wanted);      /* 5 */
void send_smp(const uint8_t mad[MAD_BYTES]); /* 6 */
void ask_neighbour(uint64_t transaction);    /* 6 */
void start_receiving(void);                  /* 7 */
bool receive_mad(uint8_t mad[MAD_BYTES]);    /* 7 */
