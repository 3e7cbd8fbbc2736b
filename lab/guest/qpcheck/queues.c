/* Each kind of ring, filled to its last entry and one more, from every starting place. */
#include <time.h>

#include "qpcheck.h"

/* No power of two, and enough rounds to start at each entry of a ring that keeps one spare. */
enum { ENTRIES = 5, ROUNDS = 2 * (ENTRIES + 1), PATIENCE_S = 60 };

static int post_send(struct ibv_qp *qp, uint64_t id)
{
	return ibv_post_send(qp, &(struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_SEND }, &(struct ibv_send_wr *){ 0 });
}

static int post_receive(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_recv_wr request = { .wr_id = id }, *refused;

	return qp->srq ? ibv_post_srq_recv(qp->srq, &request, &refused) : ibv_post_recv(qp, &request, &refused);
}

/* The next completions must be exactly these. */
static void complete(struct ibv_cq *cq, uint64_t first, int count, enum ibv_wc_status status)
{
	time_t start = time(NULL);
	struct ibv_wc done;

	for (uint64_t id = first; id < first + count; id++) {
		while (!ibv_poll_cq(cq, 1, &done))
			must(time(NULL) < start + PATIENCE_S);
		must_equal(done.wr_id, id);
		must_equal(done.status, status);
	}
	must_equal(ibv_poll_cq(cq, 1, &done), 0);
}

static struct ibv_qp *make_loop(unsigned sends, unsigned receives, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr wanted = recipe(IBV_QPT_RC, make_cq(sends), sends);
	struct ibv_qp *qp;

	wanted.recv_cq = make_cq(receives);
	wanted.cap.max_recv_wr = receives;
	wanted.srq = srq;
	connect_to_itself(qp = make_qp(wanted));
	return qp;
}

void check_send_queue(void)
{
	struct ibv_qp *qp = make_loop(ENTRIES, 2 * ENTRIES, NULL);

	for (uint64_t first = 0; first < ROUNDS * ENTRIES; first += ENTRIES) {
		for (int i = 0; i < ENTRIES; i++)
			must_equal(post_send(qp, first + i), 0);
		must_equal(post_send(qp, -1), ENOMEM);
		for (int i = 0; i < ENTRIES; i++)
			must_equal(post_receive(qp, first + i), 0);
		complete(qp->send_cq, first, ENTRIES, IBV_WC_SUCCESS);
		complete(qp->recv_cq, first, ENTRIES, IBV_WC_SUCCESS);
	}
	for (int i = 0; i < ENTRIES; i++)
		must_equal(post_send(qp, i), 0);
	must_equal(move(qp, IBV_QPS_ERR), 0);
	complete(qp->send_cq, 0, ENTRIES, IBV_WC_WR_FLUSH_ERR);
}

static void fill_and_use_receives(struct ibv_qp *qp, uint64_t first, int entries)
{
	for (int i = 0; i < entries; i++)
		must_equal(post_receive(qp, first + i), 0);
	must(post_receive(qp, -1));
	for (int i = 0; i < entries; i++)
		must_equal(post_send(qp, first + i), 0);
	complete(qp->send_cq, first, entries, IBV_WC_SUCCESS);
	complete(qp->recv_cq, first, entries, IBV_WC_SUCCESS);
}

void check_receive_queue(void)
{
	struct ibv_qp *qp = make_loop(2 * ENTRIES, ENTRIES, NULL);

	for (int round = 0; round < ROUNDS; round++)
		fill_and_use_receives(qp, round * ENTRIES, ENTRIES);
}

void check_shared_queue(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { ENTRIES, 1, 0 } });
	struct ibv_qp *qp;

	must(srq);
	qp = make_loop(2 * ENTRIES, 2 * ENTRIES, srq);
	for (int round = 0; round < ROUNDS - 1; round++)
		fill_and_use_receives(qp, round * ENTRIES, ENTRIES);
	must_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 2 * ENTRIES }, IBV_SRQ_MAX_WR), 0);
	must_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT), 0);
	fill_and_use_receives(qp, 0, 2 * ENTRIES);
	must_equal(next_event(), IBV_EVENT_SRQ_LIMIT_REACHED);
	must_equal(ibv_destroy_srq(srq), EBUSY);
}

/* A queue pair that goes into error completes all its receives at once. */
static void flush(struct ibv_qp *qp, uint64_t first, int count)
{
	must_equal(move(qp, IBV_QPS_RESET), 0);
	must_equal(move(qp, IBV_QPS_INIT), 0);
	for (int i = 0; i < count; i++)
		must_equal(post_receive(qp, first + i), 0);
	must_equal(move(qp, IBV_QPS_ERR), 0);
}

void check_completion_queue(void)
{
	struct ibv_cq *cq = make_cq(ENTRIES);
	struct ibv_qp *qp = make_qp(recipe(IBV_QPT_UD, cq, 4 * ENTRIES));

	must_equal(cq->cqe, ENTRIES);
	for (int round = 0; round < ROUNDS - 2; round++) {
		flush(qp, round * ENTRIES, ENTRIES);
		complete(cq, round * ENTRIES, ENTRIES, IBV_WC_WR_FLUSH_ERR);
	}
	/* These lie across the end of the ring. */
	flush(qp, 0, ENTRIES);
	must_equal(ibv_resize_cq(cq, ENTRIES - 1), EINVAL);
	must_equal(ibv_resize_cq(cq, 2 * ENTRIES), 0);
	complete(cq, 0, ENTRIES, IBV_WC_WR_FLUSH_ERR);
	flush(qp, 0, 2 * ENTRIES + 1);
	must_equal(next_event(), IBV_EVENT_CQ_ERR);
}
