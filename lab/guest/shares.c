/* Mounts the folders that the host shares. A script would start six programs, which is slow under TCG. */
#define _GNU_SOURCE
#include <ctype.h>
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

/* src/lab/shares.rs has the same. */
#define LOWER "/run/qibemu/host"
#define CHANGES "/run/qibemu/changes"
/* The root in which the user's commands run. */
#define COMMANDS_ROOT "/proc/1/root"

/* How long a guest trusts what virtiofsd has said of a name, and a little more. */
enum { CACHE_TIMEOUT_US = 1050000 };

static const char USAGE[] = "Usage: qibemu-shares [FOLDER RESULTS HAS_FOLDER TYPE ...]\n"
			    "       qibemu-shares --renew FOLDER\n"
			    "Mounts with the first TYPE that works, and prints it. An empty word stands for none.";

/* Says whether the last folder of the path is new. */
static bool make_folders(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = 0;
		mkdir(path, 0755);
	}
	return !mkdir(path, 0755);
}

/* The part that is the same for any folders, so it can be done before a guest is saved. */
static void prepare(void)
{
	if (!make_folders((char[]){ LOWER }))
		return;
	if (mkdir(CHANGES, 0755) || mount("tmpfs", CHANGES, "tmpfs", 0, NULL) || mkdir(CHANGES "/files", 0755))
		err(1, CHANGES);
}

static bool mount_share(const char *tag, const char *target, const char *type, unsigned long flags)
{
	if (!mount(tag, target, type, flags, strcmp(type, "9p") ? NULL : "trans=virtio,version=9p2000.L,msize=262144"))
		return true;
	warn("%s over %s", tag, type);
	return false;
}

static void mount_overlay(const char *target)
{
	char work[] = CHANGES "/workXXXXXX", options[200];

	snprintf(options, sizeof options, "lowerdir=" LOWER ",upperdir=" CHANGES "/files,workdir=%s", mkdtemp(work) ?: "");
	if (mount("overlay", target, "overlay", 0, options))
		err(1, "%s", target);
}

/* Whether a link of /proc leads to a file in `folder` that the host has replaced or removed. Its size is read anew. */
static bool is_stale(int links, const char *name, const char *folder)
{
	char path[sizeof COMMANDS_ROOT + PATH_MAX] = COMMANDS_ROOT, *target = path + strlen(path);
	struct statx file;

	if (readlinkat(links, name, target, PATH_MAX - 1) < 0 || strncmp(target, folder, strlen(folder)) ||
	    target[strlen(folder)] != '/')
		return false;
	if (statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &file))
		return errno == ESTALE;
	if (!file.stx_nlink)
		usleep(CACHE_TIMEOUT_US);
	return !file.stx_nlink;
}

/* Gives `test` the numbered entries of a folder of /proc, until it says yes. */
static bool any_entry(int parent, const char *name, bool test(int, const char *, const char *), const char *folder)
{
	DIR *entries = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY));
	bool found = false;

	if (!entries)
		return false;
	for (struct dirent *entry; !found && (entry = readdir(entries));)
		found = isxdigit(*entry->d_name) && test(dirfd(entries), entry->d_name, folder);
	closedir(entries);
	return found;
}

static bool uses_stale_file(int proc, const char *pid, const char *folder)
{
	int process = openat(proc, pid, O_PATH | O_DIRECTORY);
	/* A kernel thread has no program. */
	bool found = readlinkat(process, "exe", &(char){ 0 }, 1) > 0 &&
		     (is_stale(process, "cwd", folder) || any_entry(process, "fd", is_stale, folder) ||
		      any_entry(process, "map_files", is_stale, folder));

	close(process);
	return found;
}

/*
 * An overlay never looks a name up again while its file is in use, and fails with ESTALE once the host has replaced
 * it. So new commands then get a new overlay, with the same changes, on top of the old.
 */
static void renew(const char *folder)
{
	char *target;

	if (any_entry(AT_FDCWD, "/proc", uses_stale_file, folder) && asprintf(&target, COMMANDS_ROOT "%s", folder) > 0)
		mount_overlay(target);
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "--renew")) {
		renew(argv[2]);
		return 0;
	}
	prepare();
	if (argc == 1)
		return 0;
	if (argc < 5 || !*argv[1])
		errx(2, USAGE);
	char *folder = argv[1], *results = argv[2], has_folder = *argv[3];

	make_folders(folder);
	if (*results)
		make_folders(results);
	for (char **type = argv + 4; *type; type++) {
		if (has_folder && !mount_share("folder", LOWER, *type, MS_RDONLY))
			continue;
		if (*results && !mount_share("results", results, *type, 0)) {
			umount(LOWER);
			continue;
		}
		if (has_folder)
			mount_overlay(folder);
		return fputs(*type, stdout) < 0;
	}
	return 1;
}
