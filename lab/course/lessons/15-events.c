// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Lesson 15: answer the subnet manager, and tell the core what has changed. */
#include "chip.h"

/* Has the core read the port again, and then tell its users. It never sleeps. */
static void notify(struct chip *chip, enum ib_event_type type)
{
	/* YOURS: dispatch an event of this type for port 1. */
	struct ib_event event = { .device = chip->ibdev, .element.port_num = 1, .event = type };

	ib_dispatch_event(&event);
	/* END */
}

/* link_changed() calls this. */
void report_link(struct chip *chip, enum link_state before, enum link_state now)
{
	/* YOURS: tell the core when the port has become Active, and when it no longer is. */
	if (now == ACTIVE)
		notify(chip, IB_EVENT_PORT_ACTIVE);
	else if (before == ACTIVE)
		notify(chip, IB_EVENT_PORT_ERR);
	/* END */
}

static void set_port_info(struct chip *chip, const struct ib_port_info *info)
{
	struct port *port = &chip->port;

	port->mtu = info->neighbormtu_mastersmsl >> 4;
	/* YOURS: keep the LIDs, the LMC and the prefix; give the chip its LID; tell the core; move the link. */
	struct port before = *port;
	enum link_state wanted = (info->linkspeed_portstate & 15) - IB_PORT_DOWN;

	port->lid = be16_to_cpu(info->lid);
	port->sm_lid = be16_to_cpu(info->sm_lid);
	port->lmc = info->mkeyprot_resv_lmc & 7;
	port->prefix = be64_to_cpu(info->gid_prefix);
	change_reg(chip, IBCCtrlB_0, IBCCtrlB_0_IB_DLID | IBCCtrlB_0_IB_DLID_MASK,
		   FIELD_PREP(IBCCtrlB_0_IB_DLID, port->lid) | FIELD_PREP(IBCCtrlB_0_IB_DLID_MASK, (u16)(0xffff << port->lmc)));
	if (port->lid != before.lid || port->lmc != before.lmc)
		notify(chip, IB_EVENT_LID_CHANGE);
	if (port->prefix != before.prefix)
		notify(chip, IB_EVENT_GID_CHANGE);
	if (wanted == ARMED || wanted == ACTIVE)
		move_link(chip, wanted);
	/* END */
}

/* The table has 32 big-endian P_Keys, of which the port keeps the first PKEYS. */
static void set_pkeys(struct chip *chip, const __be16 *table)
{
	/* YOURS: keep them, and tell the core. */
	for (int i = 0; i < PKEYS; i++)
		chip->port.pkeys[i] = be16_to_cpu(table[i]);
	notify(chip, IB_EVENT_PKEY_CHANGE);
	/* END */
}

static void get_pkeys(struct chip *chip, __be16 *table)
{
	for (int i = 0; i < IB_SMP_DATA_SIZE / sizeof(*table); i++)
		table[i] = cpu_to_be16(i < PKEYS ? chip->port.pkeys[i] : 0);
}

/* What the manager has set, and what only the port knows: 4X QDR, one data lane, and payloads of up to 512 bytes. */
static void get_port_info(struct chip *chip, struct ib_port_info *info)
{
	struct port *port = &chip->port;

	*info = (struct ib_port_info){
		.gid_prefix = cpu_to_be64(port->prefix), .lid = cpu_to_be16(port->lid), .sm_lid = cpu_to_be16(port->sm_lid),
		.mkeyprot_resv_lmc = port->lmc, .neighbormtu_mastersmsl = port->mtu << 4, .inittypereply_mtucap = IB_MTU_512,
		.local_port_num = 1, .guid_cap = 1, .vlcap_inittype = 1 << 4, .operationalvl_pei_peo_fpi_fpo = 1 << 4,
		.link_width_enabled = IB_WIDTH_4X, .link_width_supported = IB_WIDTH_4X, .link_width_active = IB_WIDTH_4X,
		.linkspeed_portstate = 7 << 4 | (IB_PORT_DOWN + link_state(chip)), .linkspeedactive_enabled = IB_SPEED_QDR << 4 | 7,
		.portphysstate_linkdown = IB_PORT_PHYS_STATE_LINK_UP << 4 | IB_PORT_PHYS_STATE_POLLING,
	};
}

static void get_node_info(struct chip *chip, struct ib_node_info *info)
{
	__be64 guid = cpu_to_be64(chip->guid);

	*info = (struct ib_node_info){
		.base_version = 1, .class_version = 1, .node_type = RDMA_NODE_IB_CA, .num_ports = 1, .local_port_num = 1,
		.sys_guid = guid, .node_guid = guid, .port_guid = guid, .partition_cap = cpu_to_be16(PKEYS),
	};
}

/* The handler calls this for each request, and holds the lock. */
void answer_smp(struct chip *chip, u8 mad[MAD_BYTES])
{
	struct ib_smp *smp = (struct ib_smp *)mad;
	bool is_set = smp->method == IB_MGMT_METHOD_SET;
	void *data = smp->data;

	/* These come from the wire, so they may hold anything. */
	if (smp->mgmt_class != IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE || smp->hop_cnt >= IB_SMP_MAX_PATH_HOPS)
		return;
	smp->status = 0;
	if (smp->attr_id == IB_SMP_ATTR_NODE_DESC) {
		strscpy_pad(data, "my own driver", IB_SMP_DATA_SIZE);
	} else if (smp->attr_id == IB_SMP_ATTR_NODE_INFO) {
		get_node_info(chip, data);
	} else if (smp->attr_id == IB_SMP_ATTR_PORT_INFO) {
		if (is_set)
			set_port_info(chip, data);
		get_port_info(chip, data);
	} else if (smp->attr_id == IB_SMP_ATTR_PKEY_TABLE && !smp->attr_mod) {
		if (is_set)
			set_pkeys(chip, data);
		get_pkeys(chip, data);
	} else {
		smp->status = cpu_to_be16(IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB);
	}
	/* YOURS: turn the request into its response, and send it back the way that it came. */
	smp->method = IB_MGMT_METHOD_GET_RESP;
	smp->status |= IB_SMP_DIRECTION;
	smp->return_path[smp->hop_cnt] = 1;
	send_smp(chip, mad);
	/* END */
}
