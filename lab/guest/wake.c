/* qibemu-wake NANOSECONDS [NAME [DISK...]]: tells a guest what has changed while it stood still.
 * It sets the clock and the host name, reseeds the random numbers from its input, and probes each disk anew. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/random.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include "modules_disk.h"

enum { NANOSECONDS_PER_SECOND = 1000000000, SEED_BYTES = 64 };

static void set_clock(long long nanoseconds)
{
	struct timespec now = { nanoseconds / NANOSECONDS_PER_SECOND, nanoseconds % NANOSECONDS_PER_SECOND };

	if (clock_settime(CLOCK_REALTIME, &now))
		err(1, "cannot set the clock");
}

/* The seed is credited, since the kernel refuses to reseed a generator that has never had enough. */
static void reseed(void)
{
	struct {
		int bits, bytes;
		char seed[SEED_BYTES];
	} input = { 8 * SEED_BYTES, SEED_BYTES, "" };
	int device = open("/dev/urandom", O_WRONLY);

	if (read(STDIN_FILENO, input.seed, SEED_BYTES) != SEED_BYTES || ioctl(device, RNDADDENTROPY, &input) ||
	    ioctl(device, RNDRESEEDCRNG))
		err(1, "cannot reseed the random numbers");
}

static void write_to(const char *path, const char *text)
{
	int file = open(path, O_WRONLY);

	if (write(file, text, strlen(text)) < 0)
		err(1, "%s", path);
	close(file);
}

/* The kernel then has the disk's new size and partitions, and none of its old blocks. */
static void probe_anew(const char *disk)
{
	bool has_modules = !strcmp(disk, MODULES_DEVICE);
	char link[64], device[PATH_MAX];

	if (has_modules) {
		umount("/boot");
		if (umount("/usr/lib/modules") || umount(MODULES_BASE "/disk") || umount(MODULES_BASE))
			err(1, "cannot unmount the modules");
	}
	snprintf(link, sizeof link, "/sys/block/%s/device", disk);
	if (!realpath(link, device))
		err(1, "%s", link);
	write_to("/sys/bus/virtio/drivers/virtio_blk/unbind", basename(device));
	write_to("/sys/bus/virtio/drivers/virtio_blk/bind", basename(device));
	if (has_modules && mount_modules())
		err(1, "cannot mount the modules");
}

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(2, "usage: qibemu-wake NANOSECONDS [NAME [DISK...]]");
	set_clock(atoll(argv[1]));
	reseed();
	if (argc > 2 && sethostname(argv[2], strlen(argv[2])))
		err(1, "cannot take the name %s", argv[2]);
	for (int i = 3; i < argc; i++)
		probe_anew(argv[i]);
}
