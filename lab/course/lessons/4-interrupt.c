/* Lesson 4: take an interrupt. */
#include "kit.h"

enum { VECTOR = 5, MODULE_ABSENT = 1 << 3 };

/* Sends one cause, given as its mask in IntStatus, to a vector. */
static void route(uint64_t cause, int vector)
{
	/* YOURS: each word of IntRedirect serves twelve causes, with five bits for each. */
	int bit = __builtin_ctzll(cause), shift = bit % 12 * 5;
	uint32_t word = IntRedirect + bit / 12 * 8;

	write_reg(word, (read_reg(word) & ~(31ull << shift)) | (uint64_t)vector << shift);
	/* END */
}

void lesson_4(void)
{
	uint64_t messages = 0;
	int interrupt;

	map_chip();
	enable_bus_master();
	interrupt = open_interrupt(VECTOR);
	route(IntStatus_AssertGPIO, VECTOR);

	/* YOURS: open both masks, invert the pin to make an edge, and wait for the message. */
	write_reg(GPIOMask, MODULE_ABSENT);
	write_reg(IntMask, IntMask_AssertGPIO);
	write_reg(EXTCtrl, PUT(EXTCtrl_GPIOInvert, MODULE_ABSENT));
	messages = read_interrupts(interrupt);
	/* END */

	/* YOURS: be the handler. Ask for the cause, and acknowledge it from the leaf to the root. */
	uint64_t causes = read_reg(IntStatus);

	if (causes & IntStatus_AssertGPIO)
		write_reg(GPIOClear, read_reg(GPIOStatus));
	write_reg(IntClear, causes);
	/* END */

	printf("%lu interrupt(s)\n", messages);
	report(messages);
}
