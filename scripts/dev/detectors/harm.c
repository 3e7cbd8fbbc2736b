/* Does the harm that its parameter names. The debug checks get two faults each, from functions of different names. */
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/slab.h>

static char *harm = "";
module_param(harm, charp, 0);

static noinline void misuse(void)
{
	struct pci_dev *card = pci_get_device(0x1077, 0x7322, NULL);
	char *volatile freed = kmalloc(64, GFP_KERNEL);

	kfree(freed);
	if (!strcmp(harm, "kasan"))
		pr_info("read %d\n", READ_ONCE(freed[32]));
	else
		dma_unmap_single(&card->dev, 0x100000, 64, DMA_TO_DEVICE);
}

static noinline void first_fault(void)
{
	misuse();
	pr_info("the first is over\n");
}

static noinline void second_fault(void)
{
	misuse();
	pr_info("the second is over\n");
}

/* A stale pointer on a stack may hide one object, but not all of these. */
static noinline void lose_memory(void)
{
	for (int i = 0; i < 4; i++)
		pr_info("allocated %d\n", !!kzalloc(123, GFP_KERNEL));
}

static int start(void)
{
	if (!strcmp(harm, "sleep")) {
		ssleep(8);
	} else if (!strcmp(harm, "spin")) {
		preempt_disable();
		mdelay(8000);
		preempt_enable();
	} else if (!strcmp(harm, "deafen")) {
		local_irq_disable();
		mdelay(8000);
		local_irq_enable();
	} else if (!strcmp(harm, "leak")) {
		lose_memory();
	} else {
		first_fault();
		second_fault();
	}
	return 0;
}
module_init(start);

static void stop(void)
{
}
module_exit(stop);
MODULE_LICENSE("GPL");
