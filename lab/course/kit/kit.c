/* The plumbing of VFIO, and main(). `qibemu learn check` brings its own copy of this file. */
#include "kit.h"

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unwind.h>

#define must(call) ({ long result_ = (long)(call); if (result_ < 0) err(1, "%s", #call); result_; })

/* The judge reads no further than this. */
#define END_MARK 0x21444e4520454854

enum { PAGE = 4096, VECTORS = 32 };

volatile uint8_t *bar0;
/* A container is an address space of the IOMMU. */
static int container, device;

/* A bad mapping would crash some later access, and only in some lessons. */
static const char *flaw_of_mapping(void)
{
	struct vfio_region_info region = { .argsz = sizeof region, .index = VFIO_PCI_BAR0_REGION_INDEX };
	FILE *mappings = fopen("/proc/self/maps", "r");
	uintptr_t start = 0, end;
	char rights[5];

	if (bar0 == MAP_FAILED)
		return "bar0 is MAP_FAILED: vfio-pci maps a region only with MAP_SHARED, and within its offset and size";
	while (start != (uintptr_t)bar0)
		if (fscanf(mappings, "%lx-%lx %4s%*[^\n]", &start, &end, rights) != 3)
			return "bar0 is not the start of a mapping";
	fclose(mappings);
	if (rights[0] != 'r' || rights[1] != 'w')
		return "bar0 is not mapped with both PROT_READ and PROT_WRITE";
	must(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &region));
	return end - start < region.size ? "the mapping of bar0 ends before the BAR does" : NULL;
}

static bool is_mapped;

static volatile uint64_t *place_of(uint32_t offset)
{
	const char *flaw = is_mapped ? NULL : bar0 ? flaw_of_mapping() : "bar0 is not mapped yet";

	if (flaw)
		errx(1, "%s", flaw);
	is_mapped = true;
	return (volatile uint64_t *)(bar0 + offset);
}

uint64_t read_reg(uint32_t offset)
{
	return *place_of(offset);
}

void write_reg(uint32_t offset, uint64_t value)
{
	*place_of(offset) = value;
}

void report(uint64_t answer)
{
	write_reg(Scratch, answer);
}

long milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

long patience(void)
{
	return atol(getenv("PATIENCE_MS") ?: "10000");
}

static void write_text(const char *path, const char *text)
{
	int file = open(path, O_WRONLY);

	if (file < 0 || write(file, text, strlen(text)) < 0)
		err(1, "%s", path);
	close(file);
}

int open_device(const char *address)
{
	char path[256], group_path[256] = "";
	int group;

	snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/driver_override", address);
	write_text(path, "vfio-pci");
	write_text("/sys/bus/pci/drivers_probe", address);

	/* A group is the functions that the IOMMU cannot tell apart. */
	snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/iommu_group", address);
	must(readlink(path, group_path, sizeof group_path - 1));
	snprintf(path, sizeof path, "/dev/vfio/%s", basename(group_path));
	if ((group = open(path, O_RDWR)) < 0)
		err(1, "vfio-pci did not take %s", address);
	container = must(open("/dev/vfio/vfio", O_RDWR));
	must(ioctl(group, VFIO_GROUP_SET_CONTAINER, &container));
	must(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU));
	return device = must(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, address));
}

void enable_bus_master(void)
{
	struct vfio_region_info config = { .argsz = sizeof config, .index = VFIO_PCI_CONFIG_REGION_INDEX };
	uint16_t command;

	must(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &config));
	must(pread(device, &command, sizeof command, config.offset + PCI_COMMAND));
	command |= PCI_COMMAND_MASTER;
	must(pwrite(device, &command, sizeof command, config.offset + PCI_COMMAND));
}

int open_interrupt(int vector)
{
	struct vfio_irq_set *set = calloc(1, sizeof *set + VECTORS * sizeof(int));
	int *files = (int *)set->data;

	if (vector < 0 || vector >= VECTORS)
		errx(1, "the vectors are 0 to %d", VECTORS - 1);
	*set = (struct vfio_irq_set){
		.argsz = sizeof *set + VECTORS * sizeof(int), .index = VFIO_PCI_MSIX_IRQ_INDEX, .count = vector + 1,
		.flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
	};
	memset(files, -1, VECTORS * sizeof(int));
	files[vector] = must(eventfd(0, EFD_NONBLOCK));
	must(ioctl(device, VFIO_DEVICE_SET_IRQS, set));
	return files[vector];
}

uint64_t read_interrupts(int file)
{
	uint64_t count = 0;

	if (must(poll(&(struct pollfd){ file, POLLIN, 0 }, 1, patience())))
		must(read(file, &count, sizeof count));
	return count;
}

struct dma allocate_dma(size_t bytes)
{
	static uint64_t next_address = 0x10000000;
	struct vfio_iommu_type1_dma_map map = {
		.argsz = sizeof map, .flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
		.iova = next_address, .size = (bytes + PAGE - 1) / PAGE * PAGE,
	};

	map.vaddr = must(mmap(NULL, map.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	must(ioctl(container, VFIO_IOMMU_MAP_DMA, &map));
	/* The gap turns an overrun into a fault. */
	next_address += map.size + PAGE;
	return (struct dma){ (void *)map.vaddr, map.iova };
}

void put_be(uint8_t *place, int bytes, uint64_t value)
{
	for (; bytes--; value >>= 8)
		place[bytes] = value;
}

uint64_t get_be(const uint8_t *place, int bytes)
{
	uint64_t value = 0;

	while (bytes--)
		value = value << 8 | *place++;
	return value;
}

/* A chip that runs on would write to memory that is no longer ours. */
static void stop_chip(void)
{
	if (is_mapped) {
		write_reg(Scratch, END_MARK);
		write_reg(Control, Control_SyncReset);
		read_reg(Scratch);
	}
}

static _Unwind_Reason_Code write_frame(struct _Unwind_Context *frame, void *file)
{
	int was_interrupted;
	uintptr_t address = _Unwind_GetIPInfo(frame, &was_interrupted);

	/* A caller's address is that of what follows its call. */
	dprintf(*(int *)file, "%lx\n", address - !was_interrupted);
	return lseek(*(int *)file, 0, SEEK_CUR) < PAGE ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* The judge turns these addresses into your file and line. */
static void write_stack(int number)
{
	int file = open("stack", O_WRONLY | O_CREAT, 0644);

	if (file >= 0)
		_Unwind_Backtrace(write_frame, &file);
	raise(number);
}

static void catch_signals(void)
{
	static const int numbers[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTERM };
	static char stack[64 << 10];

	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof stack }, NULL);
	for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
		sigaction(numbers[i], &(struct sigaction){ .sa_handler = write_stack, .sa_flags = SA_ONSTACK | SA_RESETHAND }, NULL);
}

void LESSON(void);

int main(void)
{
	catch_signals();
	setlinebuf(stdout);
	atexit(stop_chip);
	LESSON();
}
