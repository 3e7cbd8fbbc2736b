/* The program's entry, and the objects that its checks share. */
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "qpcheck.h"

enum { PATIENCE_MS = 60000 };

struct ibv_context *context;
struct ibv_device_attr limits;
struct ibv_pd *pd;

struct ibv_cq *make_cq(int entries)
{
	struct ibv_cq *cq = ibv_create_cq(context, entries, NULL, NULL, 0);

	must(cq);
	return cq;
}

struct ibv_qp_init_attr recipe(enum ibv_qp_type type, struct ibv_cq *cq, unsigned entries)
{
	return (struct ibv_qp_init_attr){
		.qp_type = type,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = entries, .max_recv_wr = entries, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
}

struct ibv_qp *make_qp(struct ibv_qp_init_attr recipe)
{
	struct ibv_qp *qp = ibv_create_qp(pd, &recipe);

	must(qp);
	return qp;
}

/* Its peer is itself. A send with no receive waits for one, however long that takes. */
struct ibv_qp_attr attributes(const struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_port_attr port;

	must_equal(ibv_query_port(context, PORT, &port), 0);
	return (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.rq_psn = 0xfffffd,
		.sq_psn = 0xfffffd,
		.ah_attr = { .dlid = port.lid, .port_num = PORT },
		.min_rnr_timer = 18,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

/* The attributes that the step up to a state requires (11.2.4.2). */
int mask(const struct ibv_qp *qp, enum ibv_qp_state state)
{
	int is_rc = qp->qp_type == IBV_QPT_RC, is_ud = qp->qp_type == IBV_QPT_UD;
	int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int requester = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return IBV_QP_STATE | (is_ud ? 0 : path) | (is_rc ? responder : 0);
	case IBV_QPS_RTS:
		return IBV_QP_STATE | IBV_QP_SQ_PSN | (is_rc ? requester : 0);
	default:
		return IBV_QP_STATE;
	}
}

int move(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr wanted = attributes(qp, state);

	return ibv_modify_qp(qp, &wanted, mask(qp, state));
}

void connect_to_itself(struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		must_equal(move(qp, state), 0);
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr made;
	struct ibv_qp_attr now;

	must_equal(ibv_query_qp(qp, &now, IBV_QP_STATE, &made), 0);
	return now.qp_state;
}

enum ibv_event_type next_event(void)
{
	struct ibv_async_event event;

	must_equal(poll(&(struct pollfd){ .fd = context->async_fd, .events = POLLIN }, 1, PATIENCE_MS), 1);
	must_equal(ibv_get_async_event(context, &event), 0);
	ibv_ack_async_event(&event);
	return event.event_type;
}

int main(int argc, char **argv)
{
	static const struct check checks[] = {
		{ "states", check_states },
		{ "refusals", check_refusals },
		{ "exhaustion", check_exhaustion },
		{ "send-queue", check_send_queue },
		{ "receive-queue", check_receive_queue },
		{ "shared-queue", check_shared_queue },
		{ "completion-queue", check_completion_queue },
	};
	const struct check *check = choose(checks, sizeof checks / sizeof *checks, argc, argv);
	struct ibv_device **devices = ibv_get_device_list(NULL);

	must(devices && devices[0] && (context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)));
	must_equal(ibv_query_device(context, &limits), 0);
	check->run();
	puts("all holds");
}
