/* The second file of faulty.c's module. */
#include <linux/kernel.h>

extern void (*volatile first_twin)(void);
void visit_twin(void);

static volatile int visits;

static noinline void twin(void)
{
	first_twin(); /* calls the first twin */
	visits++;
}

void visit_twin(void)
{
	twin(); /* calls the second twin */
	visits++;
}
