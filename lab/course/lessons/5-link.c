/* Lesson 5: train the link. */
#include "kit.h"

enum { POLL = 2, FOUR_LANES_ONLY = 1, LONGEST_PACKET_WORDS = 256 };

enum link_state link_state(void)
{
	return GET(IBCStatusA_0_LinkState, read_reg(IBCStatusA_0));
}

void train_link(void)
{
	/* YOURS: offer four lanes at any speed; set the longest packet; enable the link and poll; wait for Init. */
	write_reg(IBCCtrlB_0, PUT(IBCCtrlB_0_IB_NUM_CHANNELS, FOUR_LANES_ONLY) | IBCCtrlB_0_SD_SPEED_SDR |
			      IBCCtrlB_0_SD_SPEED_DDR | IBCCtrlB_0_SD_SPEED_QDR);
	write_reg(IBCCtrlA_0, IBCCtrlA_0_IBLinkEn | PUT(IBCCtrlA_0_MaxPktLen, LONGEST_PACKET_WORDS) |
			      PUT(IBCCtrlA_0_LinkInitCmd, POLL));
	WAIT_FOR(link_state() == INIT);
	/* END */
}

/* For later lessons. The commands for Armed and Active have the numbers of those states. */
void move_link(enum link_state wanted)
{
	write_reg(IBCCtrlA_0, read_reg(IBCCtrlA_0) | PUT(IBCCtrlA_0_LinkCmd, wanted));
}

void lesson_5(void)
{
	uint64_t gigabits = 0;

	map_chip();
	train_link();
	/* YOURS: work out the link's rate from IBCStatusA_0. */
	uint64_t status = read_reg(IBCStatusA_0);
	int lanes = status & IBCStatusA_0_LinkWidthActive ? 4 : 1;

	gigabits = lanes * (status & IBCStatusA_0_LinkSpeedQDR ? 10 : status & IBCStatusA_0_LinkSpeedActive ? 5 : 2.5);
	/* END */
	printf("The link signals at %lu Gb/s\n", gigabits);
	report(gigabits);
}
