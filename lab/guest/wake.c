/* qibemu-wake NANOSECONDS [NAME [modules]]: tells a guest what has changed while it stood still.
 * It sets the clock and the host name, reseeds the random numbers from its input, and mounts the modules anew. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/random.h>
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

/* The kernel drops a disk's blocks when it is unmounted. */
static void remount_modules(void)
{
	umount("/boot");
	if (umount("/usr/lib/modules") || (!access(UPDATES_DEVICE, F_OK) && umount(MODULES_BASE "/updates")) ||
	    umount(MODULES_BASE "/disk") || umount(MODULES_BASE) || mount_modules())
		err(1, "cannot mount the modules anew");
}

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(2, "usage: qibemu-wake NANOSECONDS [NAME [modules]]");
	set_clock(atoll(argv[1]));
	reseed();
	if (argc > 2 && sethostname(argv[2], strlen(argv[2])))
		err(1, "cannot take the name %s", argv[2]);
	if (argc > 3)
		remount_modules();
}
