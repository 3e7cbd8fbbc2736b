/* One queue pair, from opening the device to reaping completions. */
#include "datacheck.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	QUEUE_DEPTH = 4,
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	MOST_RETRIES = 7,
	/* Close below 2^24, so that every run takes the sequence number round. */
	FIRST_PSN = 0xfffff0,
};

/* For verbs that return NULL and set errno. */
static void *need(struct end *end, void *made, const char *what)
{
	if (!made)
		fail(end, "cannot %s: %m", what);
	return made;
}

/* For verbs that return an error number. */
static void succeed(struct end *end, int error, const char *what)
{
	if (error)
		fail(end, "cannot %s: %s", what, strerror(error < 0 ? errno : error));
}

static struct ibv_context *open_device(struct end *end)
{
	const char *name = end->local.device;
	for (struct ibv_device **device = ibv_get_device_list(NULL); device && *device; device++)
		if (!name || !strcmp(ibv_get_device_name(*device), name))
			return need(end, ibv_open_device(*device), "open the device");
	fail(end, "found no %s; ibv_devices lists the devices", name ? name : "RDMA device");
}

static struct address create_queue(struct end *end, size_t arena_bytes)
{
	const struct local *local = &end->local;
	struct ibv_context *context = open_device(end);
	struct ibv_port_attr port;
	succeed(end, ibv_query_port(context, local->port, &port), "query the port");
	if (port.state != IBV_PORT_ACTIVE)
		fail(end, "port %d is not Active; start a subnet manager", local->port);
	if (local->path_bits >> port.lmc)
		fail(end, "the port's LMC is %d; lower --path-bits", port.lmc);
	int active_mtu = 128 << port.active_mtu;
	if (local->mtu_bytes > active_mtu)
		fail(end, "the port's MTU is %d; lower --mtu", active_mtu);

	struct ibv_pd *pd = need(end, ibv_alloc_pd(context), "allocate a protection domain");
	end->arena = need(end, valloc(arena_bytes), "allocate memory");
	end->mr = need(end, ibv_reg_mr(pd, end->arena, arena_bytes, ACCESS), "register memory (see ulimit -l)");
	struct ibv_comp_channel *channel = need(end, ibv_create_comp_channel(context), "create a channel");
	struct ibv_cq *cq = need(end, ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, channel, 0), "create a CQ");
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = end->plan.transport, .sq_sig_all = 1,
		.cap = { .max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH,
			 .max_send_sge = MAX_PIECES, .max_recv_sge = MAX_PIECES + 2 },
	};
	end->qp = need(end, ibv_create_qp(pd, &init), "create a queue pair");

	struct address ours = {
		.arena = (uintptr_t)end->arena, .rkey = end->mr->rkey, .qpn = end->qp->qp_num,
		.lid = port.lid + local->path_bits, .psn = FIRST_PSN + !local->server,
		.mtu_bytes = local->mtu_bytes ? local->mtu_bytes : active_mtu, .surplus_bytes = local->surplus_bytes,
	};
	int gid_index = local->gid_index == NONE ? 0 : local->gid_index;
	succeed(end, ibv_query_gid(context, local->port, gid_index, &ours.gid), "read the GID");
	return ours;
}

void connect_queue(struct end *end, size_t arena_bytes)
{
	const struct local *local = &end->local;
	snprintf(end->doing, sizeof(end->doing), "setting up");
	struct address ours = create_queue(end, arena_bytes), *peer = &end->peer;
	exchange(end, &ours, peer, sizeof(ours));
	end->mtu_bytes = ours.mtu_bytes < peer->mtu_bytes ? ours.mtu_bytes : peer->mtu_bytes;

	struct ibv_qp_attr attr = {
		.pkey_index = local->pkey_index, .port_num = local->port, .qkey = QKEY, .qp_access_flags = ACCESS,
		.path_mtu = __builtin_ctz(end->mtu_bytes / 128), .dest_qp_num = peer->qpn,
		.rq_psn = peer->psn, .sq_psn = ours.psn, .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
		.min_rnr_timer = 12, .timeout = local->ack_timeout, .retry_cnt = MOST_RETRIES, .rnr_retry = MOST_RETRIES,
		.ah_attr = { .dlid = peer->lid, .src_path_bits = local->path_bits, .sl = local->sl, .port_num = local->port },
	};
	if (local->gid_index != NONE) {
		attr.ah_attr.is_global = 1;
		attr.ah_attr.grh = (struct ibv_global_route){ .dgid = peer->gid, .sgid_index = local->gid_index, .hop_limit = 1 };
	}

	bool reliable = end->plan.transport == IBV_QPT_RC, datagram = end->plan.transport == IBV_QPT_UD;
	const struct { enum ibv_qp_state state; int fields; const char *what; } steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS),
		  "take the queue pair to Init" },
		{ IBV_QPS_RTR, (datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
			       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		  "take the queue pair to RTR" },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN |
			       (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0),
		  "take the queue pair to RTS" },
	};
	for (size_t i = 0; i < COUNT(steps); i++) {
		attr.qp_state = steps[i].state;
		succeed(end, ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | steps[i].fields), steps[i].what);
	}
	if (datagram)
		end->ah = need(end, ibv_create_ah(end->qp->pd, &attr.ah_attr), "create an address handle");
}

void post_receive(struct end *end, struct ibv_sge *pieces, int count)
{
	struct ibv_recv_wr request = { .sg_list = pieces, .num_sge = count }, *refused;
	succeed(end, ibv_post_recv(end->qp, &request, &refused), "post a receive");
}

struct ibv_wc perform(struct end *end, struct ibv_send_wr *request)
{
	struct ibv_send_wr *refused;
	if (end->ah) {
		request->wr.ud.ah = end->ah;
		request->wr.ud.remote_qpn = end->peer.qpn;
		request->wr.ud.remote_qkey = QKEY;
	}
	succeed(end, ibv_post_send(end->qp, request, &refused), "post a request");
	return await_completion(end);
}

/* Sleeps rather than spins: the host's cores are better spent on the other guest and the model. */
struct ibv_wc await_completion(struct end *end)
{
	struct ibv_cq *cq = end->qp->send_cq;
	for (;;) {
		struct ibv_wc done;
		succeed(end, ibv_req_notify_cq(cq, 0), "arm the CQ");
		int found = ibv_poll_cq(cq, 1, &done);
		if (found < 0)
			fail(end, "cannot poll the CQ");
		if (found && done.status != IBV_WC_SUCCESS)
			fail(end, "it ended with \"%s\"", ibv_wc_status_str(done.status));
		if (found)
			return done;
		await_readable(end, cq->channel->fd);
		succeed(end, ibv_get_cq_event(cq->channel, &cq, &(void *){ NULL }), "read a CQ event");
		ibv_ack_cq_events(cq, 1);
	}
}
