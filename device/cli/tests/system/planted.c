/* A module that does the harm that its parameter names. It then fails to load, so that it can be loaded again. */
#include <linux/module.h>
#include <linux/workqueue.h>

static char *harm = "";
module_param(harm, charp, 0);

/* Called from two places, so that two reports have one headline. */
static noinline void complain(void)
{
	WARN(1, "planted: %s", harm);
}

static noinline void first_caller(void)
{
	complain();
	pr_debug("%s\n", __func__);
	barrier();
}

static noinline void second_caller(void)
{
	complain();
	pr_info("the second is over\n");
}

/* No program runs meanwhile, on a guest with one CPU. */
static void flood(int lines, int width)
{
	preempt_disable();
	while (lines--)
		printk(KERN_DEBUG "%0*d\n", width, lines);
	preempt_enable();
}

static void hang(struct work_struct *work)
{
	local_irq_disable();
	for (;;)
		cpu_relax();
}

static DECLARE_DELAYED_WORK(later, hang);

static int start(void)
{
	if (!strcmp(harm, "twins")) {
		first_caller();
		second_caller();
	} else if (!strcmp(harm, "buried")) {
		complain();
		flood(20000, 60);
	} else if (!strcmp(harm, "flood")) {
		flood(10000, 900);
	} else if (!strcmp(harm, "hang")) {
		hang(NULL);
	} else if (!strcmp(harm, "later")) {
		return !schedule_delayed_work_on(1, &later, 2 * HZ);
	} else {
		complain();
	}
	return -ECANCELED;
}
module_init(start);
MODULE_LICENSE("GPL");
