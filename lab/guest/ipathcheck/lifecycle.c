/* Taking, sharing and giving back user contexts, and what goes with them: partitions and pinned pages. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipathcheck.h"

enum { PARTITION_KEYS = 0x1168, TID_ARRAY = 0x50000, MAX_CONTEXTS = 18 };

struct identity {
	uint16_t active_units, unit, port, context, share, contexts, shares, cpu;
};

static struct identity identify(int file)
{
	struct identity identity;

	must(command(file, ASK_IDENTITY, (uintptr_t)&identity, 0, 0, 0) > 0);
	return identity;
}

/* A mapping keeps its file open, so a child that exits is the shortest way to give a context back whole. */
static void in_a_child(void (*use)(void))
{
	int status;

	if (!fork()) {
		use();
		exit(0);
	}
	must(wait(&status) > 0 && status == 0);
}

static void use_a_context(void)
{
	struct context context = start_context(take_context("/dev/ipath", 0));
	struct identity identity = identify(context.file);

	must(identity.active_units == 1 && identity.port == 1 && identity.context == context.it.context);
	must_fail(command(context.file, TAKE_CONTEXT, 0, 0, 0, 0), EINVAL);
	must_fail(map(&context, context.it.eager, PAGE, PROT_WRITE), EPERM);
	must_fail(map(&context, context.it.availability, PAGE, PROT_WRITE), EPERM);
	must_fail(map(&context, context.it.registers - 0x10000, PAGE, PROT_READ), EINVAL);

	must(command(context.file, JOIN_PARTITION, 0x0456, 0, 0, 0) > 0);
	must_fail(command(context.file, JOIN_PARTITION, 0x8456, 0, 0, 0), EEXIST);
	must_equal(read_register(PARTITION_KEYS), 0x8456);
}

void check_contexts(void)
{
	int files[MAX_CONTEXTS], free = read_number(DEVICE "nfreectxts");

	must(free > 0 && free <= MAX_CONTEXTS);
	for (int i = 0; i < free; i++)
		must((files[i] = take_context("/dev/ipath0", 0)) >= 0);
	must_equal(read_number(DEVICE "nfreectxts"), 0);
	must_fail(take_context("/dev/ipath0", 0), EBUSY);
	for (int i = 0; i < free; i++)
		close(files[i]);

	in_a_child(use_a_context);
	must_equal(read_number(DEVICE "nfreectxts"), free);
	must_equal(read_register(PARTITION_KEYS), 0);
}

void check_sharing(void)
{
	int free = read_number(DEVICE "nfreectxts");
	struct context first = start_context(take_context("/dev/ipath", 2));
	struct context second = start_context(take_context("/dev/ipath", 2));
	uint32_t *ours = map(&first, first.it.shared_registers, PAGE, PROT_READ | PROT_WRITE);
	uint32_t *theirs = map(&second, second.it.shared_registers, PAGE, PROT_READ);

	must_equal(read_number(DEVICE "nfreectxts"), free - 1);
	must(first.it.context == second.it.context && identify(first.file).share == 0 && identify(second.file).share == 1);
	must_equal(first.it.first_send_buffer, second.it.first_send_buffer + second.it.send_buffer_count);
	must(ours != MAP_FAILED && theirs != MAP_FAILED);
	*ours = 0x7322;
	must_equal(*theirs, 0x7322);
}

static long pinned_kib(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	long kib = -1;

	while (fgets(line, sizeof line, status))
		sscanf(line, "VmPin: %ld", &kib);
	fclose(status);
	return kib;
}

void check_pinning(void)
{
	struct context context = start_context(take_context("/dev/ipath", 0));
	uint32_t array = TID_ARRAY + context.it.context * context.it.tids * 8;
	uint64_t chosen[8] = { 0 };
	uint16_t tids[3];

	must_fail(command(context.file, PIN_PAGES, 3, PAGE, (uintptr_t)tids, (uintptr_t)chosen), EFAULT);
	must(command(context.file, PIN_PAGES, 3, (uintptr_t)valloc(3 * PAGE), (uintptr_t)tids, (uintptr_t)chosen) > 0);
	must(tids[0] == 0 && tids[2] == 2 && chosen[0] == 7);
	must_equal(pinned_kib(), 12);
	/* The code for a buffer of 4 KiB. */
	must_equal(read_register(array + 8) >> 37, 2);

	/* The others stay, for the close to release. */
	chosen[0] = 2;
	must(command(context.file, UNPIN_PAGES, 1, 0, 0, (uintptr_t)chosen) > 0);
	must_equal(read_register(array + 8), 0);
	must_equal(read_register(array + 16) >> 37, 2);
	must_equal(pinned_kib(), 8);
}
