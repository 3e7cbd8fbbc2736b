// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Lesson 14: register with the InfiniBand core, so that the port shows in sysfs and in ibstat. */
#include "chip.h"

/* The core allocates this, and calls us with a pointer to its first member. */
struct adapter {
	struct ib_device ibdev;
	struct chip *chip;
};

static struct chip *chip_of(struct ib_device *ibdev)
{
	return container_of(ibdev, struct adapter, ibdev)->chip;
}

/* The core calls us from a process, and in lesson 15 a handler changes these. */
static struct port settings_of(struct chip *chip)
{
	unsigned long flags;
	struct port port;

	spin_lock_irqsave(&chip->lock, flags);
	port = chip->port;
	spin_unlock_irqrestore(&chip->lock, flags);
	return port;
}

static int query_device(struct ib_device *ibdev, struct ib_device_attr *attr, struct ib_udata *udata)
{
	attr->sys_image_guid = ibdev->node_guid;
	attr->max_pkeys = PKEYS;
	return 0;
}

static int get_port_immutable(struct ib_device *ibdev, u32 number, struct ib_port_immutable *immutable)
{
	*immutable = (struct ib_port_immutable){ .pkey_tbl_len = PKEYS, .gid_tbl_len = 1, .core_cap_flags = RDMA_CORE_CAP_PROT_IB };
	return 0;
}

static int query_port(struct ib_device *ibdev, u32 number, struct ib_port_attr *attr)
{
	struct chip *chip = chip_of(ibdev);
	struct port port = settings_of(chip);

	attr->pkey_tbl_len = PKEYS;
	attr->gid_tbl_len = 1;
	attr->max_mtu = IB_MTU_512;
	attr->active_mtu = port.mtu;
	/* YOURS: fill in what the manager has set, and what the chip says of its link. */
	u64 status = read_reg(chip, IBCStatusA_0);
	enum link_state state = FIELD_GET(IBCStatusA_0_LinkState, status);

	attr->lid = port.lid;
	attr->sm_lid = port.sm_lid;
	attr->lmc = port.lmc;
	attr->state = IB_PORT_DOWN + state;
	attr->phys_state = state == DOWN ? IB_PORT_PHYS_STATE_POLLING : IB_PORT_PHYS_STATE_LINK_UP;
	attr->active_width = status & IBCStatusA_0_LinkWidthActive ? IB_WIDTH_4X : IB_WIDTH_1X;
	attr->active_speed = status & IBCStatusA_0_LinkSpeedQDR ? IB_SPEED_QDR :
			     status & IBCStatusA_0_LinkSpeedActive ? IB_SPEED_DDR : IB_SPEED_SDR;
	/* END */
	return 0;
}

static int query_gid(struct ib_device *ibdev, u32 number, int index, union ib_gid *gid)
{
	struct chip *chip = chip_of(ibdev);

	/* YOURS: the port's one GID is the subnet's prefix and the GUID, both big-endian. */
	gid->global.subnet_prefix = cpu_to_be64(settings_of(chip).prefix);
	gid->global.interface_id = cpu_to_be64(chip->guid);
	/* END */
	return 0;
}

static int query_pkey(struct ib_device *ibdev, u32 number, u16 index, u16 *pkey)
{
	if (index >= PKEYS)
		return -EINVAL;
	*pkey = settings_of(chip_of(ibdev)).pkeys[index];
	return 0;
}

static const struct ib_device_ops ops = {
	.owner = THIS_MODULE,
	.query_device = query_device,
	.get_port_immutable = get_port_immutable,
	.query_port = query_port,
	.query_gid = query_gid,
	.query_pkey = query_pkey,
};

int start_ibdev(struct chip *chip)
{
	struct adapter *adapter;
	int error = 0;

	/* YOURS: allocate the adapter, describe it, and register it. Keep it in chip->ibdev. */
	adapter = ib_alloc_device(adapter, ibdev);
	if (!adapter)
		return -ENOMEM;
	adapter->chip = chip;
	chip->ibdev = &adapter->ibdev;
	chip->ibdev->node_type = RDMA_NODE_IB_CA;
	chip->ibdev->node_guid = cpu_to_be64(chip->guid);
	chip->ibdev->phys_port_cnt = 1;
	chip->ibdev->dev.parent = &chip->pdev->dev;
	ib_set_device_ops(chip->ibdev, &ops);
	error = ib_register_device(chip->ibdev, "own%d", &chip->pdev->dev);
	if (error)
		ib_dealloc_device(chip->ibdev);
	/* END */
	return error;
}

void stop_ibdev(struct chip *chip)
{
	/* YOURS: undo both. */
	ib_unregister_device(chip->ibdev);
	ib_dealloc_device(chip->ibdev);
	/* END */
}
