/*
 * A module that warns or crashes on request, at the end of a chain of calls. Tests find lines by their comments.
 * Each call is the last code of its line, so that its return address lies on the next.
 */
#include <linux/module.h>

static char *harm = "";
module_param(harm, charp, 0);

static int answer = 42;
static int *volatile nowhere;
module_param(answer, int, 0);

void visit_twin(void);

static __always_inline void innermost(void)
{
	if (!strcmp(harm, "oops"))
		*nowhere = 1; /* crashes */
	WARN_ON(!strcmp(harm, "warn")); /* warns */
}

static __always_inline void inlined(void)
{
	innermost(); /* calls innermost */
	answer++;
}

/* twin.c has a function of the same name. */
static noinline void twin(void)
{
	inlined(); /* calls inlined */
	answer++;
}

void (*volatile first_twin)(void) = twin;

static int __init start(void)
{
	visit_twin(); /* calls visit_twin */
	answer++;
	return 0;
}
module_init(start);

static void __exit stop(void)
{
}
module_exit(stop);
MODULE_DESCRIPTION("Faults for qibemu's tests");
MODULE_LICENSE("GPL");
