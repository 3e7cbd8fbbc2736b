/* Creating, changing and destroying queue pairs, and what must be refused. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qpcheck.h"

static const enum ibv_qp_type TYPES[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

static void refuse_step(struct ibv_qp *qp, struct ibv_qp_attr wanted, int wanted_mask)
{
	enum ibv_qp_state before = state_of(qp);

	must_equal(ibv_modify_qp(qp, &wanted, wanted_mask), EINVAL);
	must_equal(state_of(qp), before);
}

static void step_up(struct ibv_qp *qp, enum ibv_qp_state state)
{
	int needed = mask(qp, state);

	if (state < IBV_QPS_RTS)
		refuse_step(qp, attributes(qp, state + 1), mask(qp, state + 1));
	for (int bit = IBV_QP_STATE << 1; bit <= needed; bit <<= 1)
		if (needed & bit)
			refuse_step(qp, attributes(qp, state), needed & ~bit);
	must_equal(move(qp, state), 0);
	must_equal(state_of(qp), state);
}

void check_states(void)
{
	struct ibv_cq *cq = make_cq(4);

	for (int i = 0; i < 3; i++) {
		struct ibv_qp *qp = make_qp(recipe(TYPES[i], cq, 2));
		struct ibv_qp_attr wanted = attributes(qp, IBV_QPS_INIT), seen;
		struct ibv_qp_init_attr made;

		wanted.port_num = limits.phys_port_cnt + 1;
		refuse_step(qp, wanted, mask(qp, IBV_QPS_INIT));
		wanted.port_num = PORT;
		wanted.pkey_index = limits.max_pkeys;
		refuse_step(qp, wanted, mask(qp, IBV_QPS_INIT));

		/* A queue pair that has been reset is as good as a new one. */
		for (int round = 0; round < 2; round++) {
			must_equal(state_of(qp), IBV_QPS_RESET);
			for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
				step_up(qp, state);
			must_equal(ibv_query_qp(qp, &seen, IBV_QP_SQ_PSN | IBV_QP_QKEY | IBV_QP_DEST_QPN, &made), 0);
			must_equal(made.qp_type, TYPES[i]);
			must_equal(seen.sq_psn, wanted.sq_psn);
			must_equal(TYPES[i] == IBV_QPT_UD ? seen.qkey : seen.dest_qp_num, TYPES[i] == IBV_QPT_UD ? QKEY : qp->qp_num);

			must_equal(move(qp, IBV_QPS_SQD), 0);
			must_equal(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE), 0);
			must_equal(move(qp, IBV_QPS_ERR), 0);
			refuse_step(qp, attributes(qp, IBV_QPS_RTS), IBV_QP_STATE);
			must_equal(move(qp, IBV_QPS_RESET), 0);
		}
		must_equal(ibv_destroy_qp(qp), 0);
	}
	must_equal(ibv_destroy_cq(cq), 0);
	must_equal(ibv_dealloc_pd(pd), 0);
}

void check_refusals(void)
{
	struct ibv_cq *cq = make_cq(4);
	struct ibv_qp_init_attr wanted;
	struct ibv_qp *qp;
	static char memory[64];

	for (int i = 0; i < 3; i++) {
		uint32_t *sizes[] = { &wanted.cap.max_send_wr, &wanted.cap.max_recv_wr, &wanted.cap.max_send_sge,
				      &wanted.cap.max_recv_sge };

		for (int size = 0; size < 4; size++) {
			wanted = recipe(TYPES[i], cq, 1);
			*sizes[size] = size < 2 ? limits.max_qp_wr : limits.max_sge;
			must_equal(ibv_destroy_qp(make_qp(wanted)), 0);
			++*sizes[size];
			must_refuse(ibv_create_qp(pd, &wanted), EINVAL);
		}
	}
	wanted = recipe(IBV_QPT_RAW_PACKET, cq, 1);
	must_refuse(ibv_create_qp(pd, &wanted), EOPNOTSUPP);
	must_refuse(ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
	must_refuse(ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_REMOTE_WRITE), EINVAL);

	qp = make_qp(recipe(IBV_QPT_RC, cq, 1));
	must_equal(ibv_post_send(qp, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND }, &(struct ibv_send_wr *){ 0 }), EINVAL);
	must_equal(ibv_destroy_cq(cq), EBUSY);
	must_equal(ibv_dealloc_pd(pd), EBUSY);
	must_equal(ibv_destroy_qp(qp), 0);
	must_equal(ibv_destroy_cq(cq), 0);
	must_equal(ibv_dealloc_pd(pd), 0);
}

/* A queue pair's two rings come from vmalloc. */
static int rings(void)
{
	FILE *areas = fopen("/proc/vmallocinfo", "r");
	char line[300];
	int count = 0;

	must(areas);
	while (fgets(line, sizeof line, areas))
		count += strstr(line, " rvt_create_qp+") || strstr(line, " rvt_alloc_rq+");
	fclose(areas);
	return count;
}

/* It is quick only with a low `ib_qib.max_qps`. */
void check_exhaustion(void)
{
	struct ibv_qp **qps = calloc(limits.max_qp + 1, sizeof *qps);
	struct ibv_qp_init_attr wanted = recipe(IBV_QPT_RC, make_cq(4), 1);
	int at_start, room = 0;

	/* With a receive ring of its own, each refused queue pair would have rvt_create_qp free that ring twice. */
	must(wanted.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));
	at_start = rings();
	for (int round = 0; round < 2; round++) {
		int count = 0, when_full;

		while (count <= limits.max_qp && (qps[count] = ibv_create_qp(pd, &wanted)))
			count++;
		must(count && count <= limits.max_qp);
		must_equal(count, room = room ?: count);
		must((when_full = rings()) >= at_start + count);
		for (int tries = 0; tries < 10; tries++)
			must_refuse(ibv_create_qp(pd, &wanted), ENOMEM);
		must_equal(rings(), when_full);
		while (count)
			must_equal(ibv_destroy_qp(qps[--count]), 0);
		must_equal(rings(), at_start);
	}
}
