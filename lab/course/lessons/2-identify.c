/* Lesson 2: identify the chip; test the scratch register. */
#include "kit.h"

int port_count(void)
{
	int ports = 0;

	/* YOURS: work it out from the board's number in Revision. */
	switch (GET(Revision_BoardID, read_reg(Revision))) {
	case 1: ports = 1; break;
	case 2: ports = 2; break;
	default: errx(1, "this board is unknown");
	}
	/* END */
	return ports;
}

/* The data lines that did not carry what they were given. */
static uint64_t test_scratch(void)
{
	uint64_t bad = 0;

	/* YOURS: walk a single 1 through Scratch, and read each pattern back. */
	for (uint64_t pattern = 1; pattern; pattern <<= 1) {
		write_reg(Scratch, pattern);
		bad |= read_reg(Scratch) ^ pattern;
	}
	/* END */
	return bad;
}

void lesson_2(void)
{
	uint64_t answer = 0;

	map_chip();
	if (test_scratch())
		errx(1, "the data bus is faulty");
	/* YOURS: the answer is 100 times the ports, plus 10 times the major revision, plus the minor one. */
	uint64_t revision = read_reg(Revision);
	answer = 100 * port_count() + 10 * GET(Revision_R_ChipRevMajor, revision) + GET(Revision_R_ChipRevMinor, revision);
	/* END */
	printf("The answer is %lu\n", answer);
	report(answer);
}
