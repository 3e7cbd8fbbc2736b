// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Carries out the requests of an RC queue pair whose peer is on the same port, as when a host and its target share a
 * guest. rdmavt's own loopback will not do for that: it can deadlock with ib_modify_qp, flushes nothing behind a request
 * that fails, fails a registration if the peer is down, and delivers a Send whose key cannot be invalidated.
 *
 * Only one queue pair is locked at a time. RVT_S_BUSY keeps other senders out, and RCU makes a reset wait.
 */
#include "extended.h"

/* The responder has no receive request. The requester gives this status only once it has run out of retries. */
#define NOT_READY IB_WC_RNR_RETRY_EXC_ERR

typeof(rvt_ruc_loopback) extended_loopback;

/* The responder. All of it runs under its r_lock, and returns the status for the requester. */

/* Takes both places by value, so that the caller can still release their regions. */
static void copy(struct rvt_qp *responder, struct rvt_sge_state to, struct rvt_sge_state from, u32 length)
{
	while (length) {
		u32 part = rvt_get_sge_length(&from.sge, length);

		/* A program may poll for the last byte. */
		rvt_copy_sge(responder, &to, from.sge.vaddr, part, false, rvt_is_user_qp(responder));
		rvt_update_sge(&from, part, false);
		length -= part;
	}
}

static enum ib_wc_status refuse(struct rvt_qp *responder, enum ib_wc_status status)
{
	rvt_rc_error(responder, status == IB_WC_REM_ACCESS_ERR ? IB_WC_LOC_PROT_ERR : IB_WC_LOC_QP_OP_ERR);
	return status;
}

static enum ib_wc_status move_data(struct rvt_qp *responder, struct rvt_swqe *request, struct rvt_sge_state own, int access)
{
	struct ib_rdma_wr *wr = &request->rdma_wr;
	struct rvt_sge_state theirs = { .num_sge = 1 };
	bool is_write = access == IB_ACCESS_REMOTE_WRITE;

	if (!(responder->qp_access_flags & access))
		return refuse(responder, IB_WC_REM_INV_REQ_ERR);
	if (!request->length)
		return IB_WC_SUCCESS;
	scoped_guard(read_lock, &key_lock) {
		if (look_up_remote_key(responder, &theirs.sge, request->length, wr->remote_addr, wr->rkey, access)) {
			copy(responder, is_write ? theirs : own, is_write ? own : theirs, request->length);
			rvt_put_ss(&theirs);
			return IB_WC_SUCCESS;
		}
	}
	return refuse(responder, IB_WC_REM_ACCESS_ERR);
}

static enum ib_wc_status do_atomic(struct rvt_qp *responder, struct ib_atomic_wr *wr, u64 *original)
{
	struct rvt_sge word;

	if (!(responder->qp_access_flags & IB_ACCESS_REMOTE_ATOMIC) || !IS_ALIGNED(wr->remote_addr, sizeof(u64)))
		return refuse(responder, IB_WC_REM_INV_REQ_ERR);
	if (!look_up_remote_key(responder, &word, sizeof(u64), wr->remote_addr, wr->rkey, IB_ACCESS_REMOTE_ATOMIC))
		return refuse(responder, IB_WC_REM_ACCESS_ERR);
	if (wr->wr.opcode == IB_WR_ATOMIC_FETCH_AND_ADD)
		*original = atomic64_fetch_add(wr->compare_add, word.vaddr);
	else
		*original = atomic64_cmpxchg(word.vaddr, wr->compare_add, wr->swap);
	rvt_put_mr(word.mr);
	return IB_WC_SUCCESS;
}

static enum ib_wc_status complete_receive(struct rvt_qp *responder, struct rvt_swqe *request, enum ib_wc_opcode opcode)
{
	struct ib_send_wr *wr = &request->wr;
	struct ib_wc completion = {
		.wr_id = responder->r_wr_id,
		.opcode = opcode,
		.byte_len = request->length,
		.qp = &responder->ibqp,
		.src_qp = responder->remote_qpn,
		.slid = rdma_ah_get_dlid(&responder->remote_ah_attr),
		.sl = rdma_ah_get_sl(&responder->remote_ah_attr),
	};

	if (wr->opcode == IB_WR_SEND_WITH_INV) {
		if (!invalidate(responder, wr->ex.invalidate_rkey)) {
			rvt_rc_error(responder, IB_WC_REM_INV_REQ_ERR);
			return IB_WC_REM_INV_REQ_ERR;
		}
		completion.wc_flags = IB_WC_WITH_INVALIDATE;
		completion.ex.invalidate_rkey = wr->ex.invalidate_rkey;
	} else if (wr->opcode != IB_WR_SEND) {
		completion.wc_flags = IB_WC_WITH_IMM;
		completion.ex.imm_data = wr->ex.imm_data;
	}
	clear_bit(RVT_R_WRID_VALID, &responder->r_aflags);
	if (!rvt_cq_enter(ibcq_to_rvtcq(responder->ibqp.recv_cq), &completion, wr->send_flags & IB_SEND_SOLICITED))
		rvt_rc_error(responder, IB_WC_LOC_QP_OP_ERR);
	return IB_WC_SUCCESS;
}

/* For the requests that use up a receive request. */
static enum ib_wc_status receive(struct rvt_qp *responder, struct rvt_swqe *request, struct rvt_sge_state own)
{
	bool is_write = request->wr.opcode == IB_WR_RDMA_WRITE_WITH_IMM;
	int found = rvt_get_rwqe(responder, is_write);

	if (found <= 0)
		return found ? refuse(responder, IB_WC_REM_OP_ERR) : NOT_READY;
	if (is_write)
		return move_data(responder, request, own, IB_ACCESS_REMOTE_WRITE) ?:
		       complete_receive(responder, request, IB_WC_RECV_RDMA_WITH_IMM);
	if (request->length > responder->r_len)
		return refuse(responder, IB_WC_REM_INV_REQ_ERR);
	copy(responder, responder->r_sge, own, request->length);
	rvt_put_ss(&responder->r_sge);
	return complete_receive(responder, request, IB_WC_RECV);
}

static enum ib_wc_status respond(struct rvt_qp *responder, struct rvt_swqe *request)
{
	struct rvt_sge_state own;

	guard(spinlock_irqsave)(&responder->r_lock);
	if (responder->ibqp.qp_type != IB_QPT_RC || !(ib_rvt_state_ops[responder->state] & RVT_PROCESS_RECV_OK))
		return IB_WC_RETRY_EXC_ERR;
	rvt_restart_sge(&own, request, 0);
	switch (request->wr.opcode) {
	case IB_WR_RDMA_WRITE:
		return move_data(responder, request, own, IB_ACCESS_REMOTE_WRITE);
	case IB_WR_RDMA_READ:
		return move_data(responder, request, own, IB_ACCESS_REMOTE_READ);
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		return do_atomic(responder, &request->atomic_wr, own.sge.vaddr);
	default:
		return receive(responder, request, own);
	}
}

/* The requester */

/* Completes the requests that need no responder, and returns the next that does. With none, the turn to send ends. */
static struct rvt_swqe *next_request(struct rvt_qp *qp)
{
	guard(spinlock_irqsave)(&qp->r_lock);
	guard(spinlock)(&qp->s_lock);
	while (qp->s_last != smp_load_acquire(&qp->s_head) && !(qp->s_flags & RVT_S_WAIT_RNR)) {
		struct rvt_swqe *request = rvt_get_swqe_ptr(qp, qp->s_last);

		if (qp->state == IB_QPS_ERR) {
			complete_oldest(qp, IB_WC_WR_FLUSH_ERR);
		} else if (qp->state != IB_QPS_RTS) {
			break;
		} else if (is_local(request)) {
			complete_oldest(qp, finish_local(qp, request));
		} else {
			qp->s_cur = rvt_qp_swqe_incr(qp, qp->s_last);
			return request;
		}
	}
	qp->s_flags &= ~RVT_S_BUSY;
	return NULL;
}

static void send_request(struct rvt_qp *qp, struct rvt_swqe *request)
{
	enum { FOR_EVER = 7 };
	struct rvt_ibport *port = rvt_to_iport(qp);
	struct rvt_qp *responder = rvt_lookup_qpn(ib_to_rvt(qp->ibqp.device), port, qp->remote_qpn);
	enum ib_wc_status status = responder ? respond(responder, request) : IB_WC_RETRY_EXC_ERR;

	guard(spinlock_irqsave)(&qp->r_lock);
	guard(spinlock)(&qp->s_lock);
	port->n_loop_pkts += status == IB_WC_SUCCESS;
	port->n_pkt_drops += status == IB_WC_RETRY_EXC_ERR;
	port->n_rnr_naks += status == NOT_READY;
	if (status != NOT_READY || !qp->s_rnr_retry) {
		qp->s_rnr_retry = qp->s_rnr_retry_cnt;
		complete_oldest(qp, status);
	} else if (ib_rvt_state_ops[qp->state] & RVT_PROCESS_SEND_OK) {
		qp->s_rnr_retry -= qp->s_rnr_retry_cnt != FOR_EVER;
		rvt_add_rnr_timer(qp, responder->r_min_rnr_timer << IB_AETH_CREDIT_SHIFT);
	}
}

static bool take_turn(struct rvt_qp *qp)
{
	guard(spinlock_irqsave)(&qp->s_lock);
	if (qp->s_flags & (RVT_S_BUSY | RVT_S_ANY_WAIT))
		return false;
	qp->s_flags |= RVT_S_BUSY;
	return true;
}

void extended_loopback(struct rvt_qp *qp)
{
	struct rvt_swqe *request;

	guard(rcu)();
	if (qp->ibqp.qp_type != IB_QPT_RC)
		rvt_ruc_loopback(qp);
	else if (take_turn(qp))
		while ((request = next_request(qp)))
			send_request(qp, request);
}
