/* The disk of the kernel's modules. It is no layer of the root, so that a restored guest can be given another. */
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define MODULES_DEVICE "vdb"
#define MODULES_BASE "/run/qibemu/modules"

/* Lays one of the disk's folders over the root, under an overlay in RAM. */
static int lay_over(const char *folder, const char *name)
{
	char lower[64], upper[64], work[64], options[256];

	snprintf(lower, sizeof lower, MODULES_BASE "/disk%s", folder);
	snprintf(upper, sizeof upper, MODULES_BASE "/%s", name);
	snprintf(work, sizeof work, MODULES_BASE "/%s.work", name);
	snprintf(options, sizeof options, "lowerdir=%s,upperdir=%s,workdir=%s", lower, upper, work);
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
	mkdir("/run/qibemu", 0755);
	mkdir(MODULES_BASE, 0755);
	if (mount("tmpfs", MODULES_BASE, "tmpfs", 0, NULL) || mkdir(MODULES_BASE "/disk", 0755) ||
	    mount("/dev/" MODULES_DEVICE, MODULES_BASE "/disk", "squashfs", MS_RDONLY, NULL))
		return -1;
	return lay_over("/usr/lib/modules", "modules") ?: lay_over("/boot", "boot");
}
