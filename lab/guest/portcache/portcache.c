// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Shows the kernel's port cache in /proc/portcache, which sysfs mostly bypasses. It changes nothing.
 *
 * Each line is DEVICE PORT NAME VALUE. Names and values are written as in the port's sysfs folder.
 */
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <rdma/ib_cache.h>

/* Exported, but declared only in a header that is private to the core. */
void ib_get_cached_subnet_prefix(struct ib_device *device, u32 port, u64 *prefix);

#define NAME "portcache"

static DEFINE_XARRAY(devices); /* by the core's index */
static DEFINE_MUTEX(removal); /* keeps a device while it is being read */

#define show(format, ...) seq_printf(out, "%s %u " format "\n", dev_name(&device->dev), port, __VA_ARGS__)

static void show_port(struct seq_file *out, struct ib_device *device, u32 port)
{
	enum ib_port_state state;
	union ib_gid gid;
	u64 prefix;
	u16 pkey;
	u8 lmc;
	int i;

	if (!ib_get_cached_port_state(device, port, &state))
		show("state %d", state);
	if (!ib_get_cached_lmc(device, port, &lmc))
		show("lid_mask_count %u", lmc);
	ib_get_cached_subnet_prefix(device, port, &prefix);
	show("subnet_prefix 0x%016llx", prefix);
	for (i = 0; !ib_get_cached_pkey(device, port, i, &pkey); i++)
		show("pkeys/%d 0x%04x", i, pkey);
	for (i = 0; i < device->port_data[port].immutable.gid_tbl_len; i++)
		if (!rdma_query_gid(device, port, i, &gid))
			show("gids/%d %pI6", i, gid.raw);
}

static int show_all(struct seq_file *out, void *unused)
{
	struct ib_device *device;
	unsigned long index;
	u32 port;

	mutex_lock(&removal);
	xa_for_each(&devices, index, device)
		rdma_for_each_port(device, port)
			show_port(out, device, port);
	mutex_unlock(&removal);
	return 0;
}

static int add_device(struct ib_device *device)
{
	return xa_insert(&devices, device->index, device, GFP_KERNEL);
}

static void remove_device(struct ib_device *device, void *unused)
{
	mutex_lock(&removal);
	xa_erase(&devices, device->index);
	mutex_unlock(&removal);
}

static struct ib_client client = { .name = NAME, .add = add_device, .remove = remove_device, .no_kverbs_req = true };

static int __init portcache_init(void)
{
	int error = ib_register_client(&client);

	if (error)
		return error;
	if (proc_create_single(NAME, 0444, NULL, show_all))
		return 0;
	ib_unregister_client(&client);
	return -ENOMEM;
}

static void __exit portcache_exit(void)
{
	remove_proc_entry(NAME, NULL);
	ib_unregister_client(&client);
}

module_init(portcache_init);
module_exit(portcache_exit);
MODULE_DESCRIPTION("Shows the InfiniBand core's port cache");
MODULE_LICENSE("Dual BSD/GPL");
