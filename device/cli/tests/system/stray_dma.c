/* A driver with two mistakes. It has the chip copy SendBufAvail to a page that it has mapped, then to the same page
 * once it is unmapped, and then to that page's physical address. */
#include <linux/module.h>
#include <linux/pci.h>

enum { SEND_CTRL = 0x1c0, SEND_BUF_AVAIL_ADDR = 0x1e0, SEND_BUF_AVAIL_UPD = 1 << 2, UNTOUCHED = 0x5a };

static void copy_to(void __iomem *bar, u64 address, u8 *page, const char *what)
{
	*page = UNTOUCHED;
	writeq(address, bar + SEND_BUF_AVAIL_ADDR);
	writeq(SEND_BUF_AVAIL_UPD, bar + SEND_CTRL);
	readq(bar + SEND_CTRL);
	writeq(0, bar + SEND_CTRL);
	readq(bar + SEND_CTRL);
	pr_info("stray: %s %#llx %s\n", what, address, READ_ONCE(*page) == UNTOUCHED ? "untouched" : "written");
}

static int start(void)
{
	struct pci_dev *card = pci_get_device(0x1077, 0x7322, NULL);
	u8 *page = (u8 *)__get_free_page(GFP_KERNEL);
	void __iomem *bar;
	dma_addr_t address;

	if (!card || !page || pci_enable_device(card) || !(bar = pci_iomap(card, 0, 0)))
		return -ENODEV;
	pci_set_master(card);
	address = dma_map_single(&card->dev, page, PAGE_SIZE, DMA_FROM_DEVICE);
	copy_to(bar, address, page, "mapped");
	dma_unmap_single(&card->dev, address, PAGE_SIZE, DMA_FROM_DEVICE);
	copy_to(bar, address, page, "unmapped");
	copy_to(bar, virt_to_phys(page), page, "physical");
	return 0;
}
module_init(start);
MODULE_LICENSE("GPL");
