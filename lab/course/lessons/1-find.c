/* Lesson 1: find the device; size and map its BAR. */
#include "kit.h"

#include <dirent.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

enum { QLOGIC = 0x1077, IBA7322 = 0x7322 };

static uint64_t bar_bytes;

/* One of a function's numbers, such as "vendor" or "device". */
static unsigned read_id(const char *address, const char *name)
{
	char path[512];
	unsigned id = 0;
	FILE *file;

	snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/%s", address, name);
	if ((file = fopen(path, "r"))) {
		fscanf(file, "%x", &id);
		fclose(file);
	}
	return id;
}

static const char *find_chip(void)
{
	DIR *functions = opendir("/sys/bus/pci/devices");

	for (struct dirent *entry; (entry = readdir(functions));) {
		/* YOURS: return entry->d_name if this function is the chip. */
		if (read_id(entry->d_name, "vendor") == QLOGIC && read_id(entry->d_name, "device") == IBA7322)
			return entry->d_name;
		/* END */
	}
	errx(1, "find_chip() found no chip");
}

void map_chip(void)
{
	int device = open_device(find_chip());
	struct vfio_region_info region = { .argsz = sizeof region, .index = VFIO_PCI_BAR0_REGION_INDEX };

	/* YOURS: ask for the region's size and offset, and set bar_bytes and bar0. */
	if (ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &region))
		err(1, "cannot size BAR0");
	bar_bytes = region.size;
	bar0 = mmap(NULL, region.size, PROT_READ | PROT_WRITE, MAP_SHARED, device, region.offset);
	if (bar0 == MAP_FAILED)
		err(1, "cannot map BAR0");
	/* END */
}

void lesson_1(void)
{
	map_chip();
	printf("BAR0 has %lu KiB\n", bar_bytes / 1024);
	report(bar_bytes);
}
