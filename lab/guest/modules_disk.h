/* The disks of the kernel's modules and of their updates. They are no layers of the root, so that a restored guest
 * can be given others. */
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define MODULES_DEVICE "vdb"
#define UPDATES_DEVICE "/dev/disk/by-id/virtio-updates"
#define MODULES_BASE "/run/qibemu/modules"

/* Lays one of the disks' folders over the root, under an overlay in RAM. */
static int lay_over(const char *folder, const char *name, int has_updates)
{
	char updates[64], lower[64], upper[64], work[64], options[320];

	snprintf(updates, sizeof updates, MODULES_BASE "/updates%s:", folder);
	snprintf(lower, sizeof lower, MODULES_BASE "/disk%s", folder);
	snprintf(upper, sizeof upper, MODULES_BASE "/%s", name);
	snprintf(work, sizeof work, MODULES_BASE "/%s.work", name);
	snprintf(options, sizeof options, "lowerdir=%s%s,upperdir=%s,workdir=%s", has_updates ? updates : "", lower,
		 upper, work);
	/* A kernel that came with no config has no /boot. */
	if (access(lower, F_OK))
		return 0;
	mkdir(folder, 0755);
	mkdir(upper, 0755);
	mkdir(work, 0755);
	return mount("overlay", folder, "overlay", 0, options);
}

static int mount_modules(void)
{
	int has_updates = !access(UPDATES_DEVICE, F_OK);

	mkdir("/run/qibemu", 0755);
	mkdir(MODULES_BASE, 0755);
	if (mount("tmpfs", MODULES_BASE, "tmpfs", 0, NULL) || mkdir(MODULES_BASE "/disk", 0755) ||
	    mount("/dev/" MODULES_DEVICE, MODULES_BASE "/disk", "squashfs", MS_RDONLY, NULL))
		return -1;
	if (has_updates && (mkdir(MODULES_BASE "/updates", 0755) ||
			    mount(UPDATES_DEVICE, MODULES_BASE "/updates", "squashfs", MS_RDONLY, NULL)))
		return -1;
	return lay_over("/usr/lib/modules", "modules", has_updates) ?: lay_over("/boot", "boot", 0);
}
