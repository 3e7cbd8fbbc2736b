/* A guest's first process. It reaches the disks, makes a writable root of them, and becomes the agent. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <termios.h>
#include <unistd.h>

#include "modules_disk.h"

#define AGENT "/usr/local/bin/qibemu-agent"

enum { SYSLOG_ACTION_CONSOLE_LEVEL = 8, ALL_BUT_DEBUG = 7, MAX_SERIAL_BYTES = 20 };

/* A reset ends QEMU without the backtrace of a panic, which would bury the message. */
static void must(int result, const char *action, const char *object)
{
	if (result >= 0)
		return;
	fprintf(stderr, "qibemu init: cannot %s %s: %m\n", action, object);
	tcdrain(STDERR_FILENO);
	reboot(RB_AUTOBOOT);
	exit(1);
}

static void mount_on(const char *target, const char *source, const char *type, unsigned long flags, const char *options)
{
	mkdir(target, 0755);
	must(mount(source, target, type, flags, options), "mount", target);
}

/* Their names sort in the order of their dependencies. */
static void load_modules(void)
{
	glob_t found;

	if (glob("/boot-modules/*", 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int module = open(found.gl_pathv[i], O_RDONLY);

		must(syscall(SYS_finit_module, module, "", 0), "load", found.gl_pathv[i]);
		close(module);
	}
}

static void await_device(const char *path)
{
	for (int tries = 0; tries < 3000 && access(path, F_OK); tries++)
		usleep(10000);
	must(access(path, F_OK), "find", path);
}

/* Makes the links that udev would, to the disks that have a serial number. */
static void name_disks(void)
{
	glob_t found;

	mkdir("/dev/disk", 0755);
	mkdir("/dev/disk/by-id", 0755);
	if (glob("/sys/block/vd*/serial", 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char link[64] = "/dev/disk/by-id/virtio-", target[32] = "../../";
		int serial = open(found.gl_pathv[i], O_RDONLY);

		sscanf(found.gl_pathv[i], "/sys/block/%8[a-z]", target + strlen(target));
		if (read(serial, link + strlen(link), MAX_SERIAL_BYTES) > 0)
			must(symlink(target, link), "create", link);
		close(serial);
	}
}

/* Opening one of these, such as /dev/loop-control, loads its module. */
static void make_module_nodes(void)
{
	char path[128], line[128], name[64];
	unsigned major, minor;
	struct utsname kernel;

	uname(&kernel);
	snprintf(path, sizeof path, "/usr/lib/modules/%s/modules.devname", kernel.release);
	FILE *list = fopen(path, "re");

	while (list && fgets(line, sizeof line, list)) {
		if (sscanf(line, "%*[^# ] %63s c%u:%u", name, &major, &minor) != 3)
			continue;
		snprintf(path, sizeof path, "/dev/%s", name);
		mkdir(dirname(strdupa(path)), 0755);
		mknod(path, S_IFCHR | 0600, makedev(major, minor));
	}
	if (list)
		fclose(list);
}

static void enter_root(void)
{
	await_device("/dev/vda");
	await_device("/dev/" MODULES_DEVICE);
	mount_on("/tools", "/dev/vda", "squashfs", MS_RDONLY, NULL);
	mount_on("/changes", "tmpfs", "tmpfs", 0, NULL);
	mkdir("/changes/files", 0755);
	mkdir("/changes/work", 0755);
	mount_on("/new-root", "overlay", "overlay", 0,
		 "lowerdir=/programs:/tools,upperdir=/changes/files,workdir=/changes/work");
	must(chdir("/new-root"), "enter", "the root");
	must(mount(".", "/", NULL, MS_MOVE, NULL), "move", "the root");
	must(chroot("."), "enter", "the root");

	mount_on("/dev", "devtmpfs", "devtmpfs", 0, NULL);
	mount_on("/dev/pts", "devpts", "devpts", 0, NULL);
	mount_on("/dev/shm", "tmpfs", "tmpfs", 0, NULL);
	mount_on("/proc", "proc", "proc", 0, NULL);
	mount_on("/sys", "sysfs", "sysfs", 0, NULL);
	mount_on("/tmp", "tmpfs", "tmpfs", 0, NULL);
	name_disks();
	must(mount_modules(), "mount", "the modules");
	make_module_nodes();
	/* A kernel may be built without these. */
	mount("configfs", "/sys/kernel/config", "configfs", 0, NULL);
	mount("debugfs", "/sys/kernel/debug", "debugfs", 0, NULL);
	must(symlink("/proc/self/fd", "/dev/fd"), "create", "/dev/fd");
	must(symlink("fd/0", "/dev/stdin"), "create", "/dev/stdin");
	must(symlink("fd/1", "/dev/stdout"), "create", "/dev/stdout");
	must(symlink("fd/2", "/dev/stderr"), "create", "/dev/stderr");
}

static void raise_loopback(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int any = socket(AF_INET, SOCK_DGRAM, 0);

	must(ioctl(any, SIOCSIFFLAGS, &request), "bring up", "lo");
	close(any);
}

/* A kernel that lacks the detector lacks its file. */
static void set(const char *path, const char *value)
{
	int file = open(path, O_WRONLY);

	dprintf(file, "%s", value);
	close(file);
}

/* These stop after their first reports, so one that is allowed would hide the next. */
static void keep_detectors_on(void)
{
	set("/proc/sys/kernel/hung_task_warnings", "-1");
	set("/sys/kernel/debug/dma-api/all_errors", "1");
}

int main(void)
{
	char *environment[] = { "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "USER=root", NULL };
	/* Registered memory is locked memory. */
	struct rlimit unlimited = { RLIM_INFINITY, RLIM_INFINITY };

	mount_on("/dev", "devtmpfs", "devtmpfs", 0, NULL);
	load_modules();
	enter_root();
	keep_detectors_on();
	raise_loopback();
	must(setrlimit(RLIMIT_MEMLOCK, &unlimited), "lift the limit on", "locked memory");
	/* The boot was quiet, for speed. What the driver says should reach the console. */
	klogctl(SYSLOG_ACTION_CONSOLE_LEVEL, NULL, ALL_BUT_DEBUG);
	must(execle(AGENT, AGENT, NULL, environment), "run", AGENT);
}
