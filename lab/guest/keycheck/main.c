// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Runs a check when "wire NAME" or "loopback NAME" is written to the parameter run. The write fails if the check does.
 * The wire leads from port 1 to port 2.
 */
#include <linux/kthread.h>
#include <linux/module.h>
#include "keycheck.h"

enum { FEW_PAGES = 8 };

static const struct check {
	const char *name;
	check_function *run;
	u32 regions, pages;
} checks[] = {
	{ "layouts", check_layouts, 1, MAX_PAGES },
	{ "large-pages", check_large_pages, 1, FEW_PAGES },
	{ "other-operations", check_other_operations, 1, FEW_PAGES },
	{ "access", check_access, 1, FEW_PAGES },
	{ "local-invalidation", check_local_invalidation, 1, FEW_PAGES },
	{ "remote-invalidation", check_remote_invalidation, 2, FEW_PAGES },
	{ "bad-local-keys", check_bad_local_keys, 2, FEW_PAGES },
	{ "bad-remote-keys", check_bad_remote_keys, 1, FEW_PAGES },
	{ "cut-write", check_cut_write, 1, FEW_PAGES },
	{ "cut-read", check_cut_read, 1, MAX_PAGES },
	{ "order", check_order, 1, FEW_PAGES },
	{ "fence", check_fence, 1, FEW_PAGES },
	{ "flush", check_flush, 2, FEW_PAGES },
	{ "reset", check_reset, 1, FEW_PAGES },
	{ "load", check_load, SLOTS, FEW_PAGES },
};

static uint threads = 1;
module_param(threads, uint, 0644);
MODULE_PARM_DESC(threads, "How many copies of a check run at once, each on a pair of its own");

struct job {
	struct completion done;
	const struct check *check;
	bool is_loopback;
};

bool has_failed;
static struct ib_device *adapter;
static DEFINE_MUTEX(adapter_lock);

bool holds(long value, long wanted, const char *text, const char *function, int line)
{
	if (value != wanted && !xchg(&has_failed, true)) {
		pr_err("keycheck: %s, line %d: %s is %ld, not %ld\n", function, line, text, value, wanted);
		/* Most expectations are in helpers. This shows which step of the check it was. */
		dump_stack();
	}
	return value == wanted;
}

static int run_job(void *data)
{
	struct job *job = data;
	struct pair *pair = open_pair(adapter, job->is_loopback, job->check->regions, job->check->pages);

	if (pair) {
		reconnect(pair, LONG_TIMEOUT);
		offer(&pair->peer, pair->peer.regions, ALL_ACCESS);
		job->check->run(pair);
		close_pair(pair);
	}
	kthread_complete_and_exit(&job->done, 0);
}

static int run_check(const struct check *check, bool is_loopback)
{
	struct job *jobs __free(kfree) = kcalloc(threads, sizeof(*jobs), GFP_KERNEL);

	guard(mutex)(&adapter_lock);
	if (!adapter)
		return -ENODEV;
	if (ZERO_OR_NULL_PTR(jobs))
		return -EINVAL;
	has_failed = false;
	for (int i = 0; i < threads; i++) {
		jobs[i] = (struct job){ .check = check, .is_loopback = is_loopback };
		init_completion(&jobs[i].done);
		if (!expect(PTR_ERR_OR_ZERO(kthread_run(run_job, &jobs[i], "keycheck")), 0))
			complete(&jobs[i].done);
	}
	for (int i = 0; i < threads; i++)
		wait_for_completion(&jobs[i].done);
	return has_failed ? -EIO : 0;
}

static int run(const char *words, const struct kernel_param *unused)
{
	size_t loopback = str_has_prefix(words, "loopback "), route = loopback ?: str_has_prefix(words, "wire ");

	for (int i = 0; route && i < ARRAY_SIZE(checks); i++)
		if (sysfs_streq(words + route, checks[i].name))
			return run_check(&checks[i], loopback);
	return -EINVAL;
}
module_param_call(run, run, NULL, NULL, 0200);

static int add_adapter(struct ib_device *device)
{
	guard(mutex)(&adapter_lock);
	if (adapter || !(device->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS))
		return -EOPNOTSUPP;
	adapter = device;
	return 0;
}

static void remove_adapter(struct ib_device *device, void *unused)
{
	guard(mutex)(&adapter_lock);
	adapter = NULL;
}

static struct ib_client client = { .name = "keycheck", .add = add_adapter, .remove = remove_adapter };

module_driver(client, ib_register_client, ib_unregister_client);
MODULE_DESCRIPTION("Checks fast registration and invalidation");
MODULE_LICENSE("Dual BSD/GPL");
