// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Adds the Base Memory Management Extensions (InfiniBand 10.6) to ib_qib, on RC queue pairs: fast registration, local
 * invalidation and Send with Invalidate. The driver's source is not edited. Instead Kbuild redirects a few of its calls
 * to the functions named extended_*, and each of those calls the original.
 *
 * rdmavt looks up a request's local keys as it is posted. So a registration must take effect then too, and so does an
 * invalidation that has no fence. Each still gets an entry in the send queue, to complete or be flushed in its turn.
 */
#include "extended.h"

#define OP(name) IB_OPCODE_RC_##name

enum { MAX_PAGES = 512, KEY_TAG_BITS = 8 };

/* In send_flags: this request is a Send with Invalidate, whatever its opcode says. */
#define INVALIDATES IB_SEND_RESERVED_END
/* In send_flags: nothing is left to do for this local request. */
#define DONE RVT_SEND_COMPLETION_ONLY

/* What a queue pair needs besides the driver's state. It takes the place of the driver's header, and is freed as that. */
struct extension {
	struct ib_header header;
	/* Under s_hlock. A request is to fail, so those behind it will be flushed and must have no effect. */
	bool will_fail;
	/* Under r_lock: the packet that is being received, and the key of the latest RDMA Write. */
	u8 arriving_opcode;
	u32 write_key;
	/* Under s_lock: the key of each RDMA Read in s_ack_queue. */
	u32 read_keys[QIB_MAX_RDMA_ATOMIC + 1];
};

DEFINE_RWLOCK(key_lock);

static typeof_member(struct ib_device_ops, post_send) rdmavt_post_send;
static typeof_member(struct ib_device_ops, alloc_mr) rdmavt_alloc_mr;
static typeof_member(struct ib_device_ops, map_mr_sg) rdmavt_map_mr_sg;

typeof(rvt_register_device) extended_register_device;
typeof(qib_make_rc_req) extended_make_rc_req;
typeof(qib_rc_send_complete) extended_rc_send_complete;
typeof(qib_rc_rcv) extended_rc_rcv;
typeof(rvt_rkey_ok) extended_rkey_ok;
typeof(rvt_copy_sge) extended_copy_sge;
typeof(rvt_cq_enter) extended_cq_enter;

static struct extension *extension_of(struct rvt_qp *qp)
{
	return container_of(((struct qib_qp_priv *)qp->priv)->s_hdr, struct extension, header);
}

static struct ib_other_headers *transport_headers(struct ib_header *header)
{
	return (be16_to_cpu(header->lrh[0]) & 3) == QIB_LRH_GRH ? &header->u.l.oth : &header->u.oth;
}

static void set_opcode(struct ib_other_headers *headers, u8 opcode)
{
	*(u8 *)headers->bth = opcode;
}

/* Keys */

/* Under RCU: the region that has this key's index, whatever its tag, if it is one for fast registration in this domain. */
static struct rvt_mregion *region_at(struct ib_pd *pd, u32 key)
{
	struct rvt_lkey_table *keys = &ib_to_rvt(pd->device)->lkey_table;
	struct rvt_mregion *region = rcu_dereference(keys->table[key >> keys->shift]);

	/* Only the kernel has such regions, and it has no others in the table. */
	if (ibpd_to_rvtpd(pd)->user || !region || region->pd != pd)
		return NULL;
	return region->lkey >> KEY_TAG_BITS == key >> KEY_TAG_BITS ? region : NULL;
}

static bool is_valid(struct rvt_mregion *region)
{
	return !atomic_read(&region->lkey_invalid);
}

/* Whether a key that once gave access to this region has lost it. Only fast registration changes a key. */
static bool is_revoked(struct rvt_mregion *region, u32 key)
{
	return !is_valid(region) || READ_ONCE(region->lkey) != key;
}

/* A key that is invalid already may be invalidated again. A stale or foreign one may not. */
static bool may_invalidate(struct rvt_qp *qp, u32 key)
{
	struct rvt_mregion *region;

	guard(rcu)();
	region = region_at(qp->ibqp.pd, key);
	return region && READ_ONCE(region->lkey) == key;
}

bool invalidate(struct rvt_qp *qp, u32 key)
{
	guard(write_lock_irqsave)(&key_lock);
	return may_invalidate(qp, key) && !rvt_invalidate_rkey(qp, key);
}

/* For rdmavt the key 0 opens all of the kernel's memory, which would hide a key that a protocol forgot to send. */
bool look_up_remote_key(struct rvt_qp *qp, struct rvt_sge *place, u32 length, u64 address, u32 key, int access)
{
	return (key || qp->ibqp.pd->flags & IB_PD_UNSAFE_GLOBAL_RKEY) && rvt_rkey_ok(qp, place, length, address, key, access);
}

/* Fails for a region that is still valid. */
static bool register_region(struct rvt_qp *qp, const struct ib_reg_wr *request)
{
	struct rvt_mregion *region;

	guard(rcu)();
	guard(write_lock_irqsave)(&key_lock);
	if (request->mr->pd != qp->ibqp.pd || request->mr->lkey >> KEY_TAG_BITS != request->key >> KEY_TAG_BITS)
		return false;
	region = region_at(qp->ibqp.pd, request->key);
	if (!region || is_valid(region))
		return false;
	/* The caller may have chosen another address since it mapped the pages. rdmavt follows it only for remote access. */
	region->user_base = request->mr->iova;
	return !rvt_fast_reg_mr(qp, request->mr, request->key, request->access);
}

/* A new region starts invalid. rdmavt would let its key be used once it has pages. */
static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct ib_mr *mr = pages && pages <= MAX_PAGES ? rdmavt_alloc_mr(pd, type, pages) : ERR_PTR(-EINVAL);
	struct rvt_mregion *region;

	guard(rcu)();
	region = IS_ERR(mr) ? NULL : region_at(pd, mr->lkey);
	if (region)
		atomic_set(&region->lkey_invalid, 1);
	return mr;
}

/* rdmavt lists pages of the size that the caller asks for, and then takes them for pages of the CPU's. */
static int map_mr_sg(struct ib_mr *mr, struct scatterlist *list, int entries, unsigned int *offset)
{
	int mapped = rdmavt_map_mr_sg(mr, list, entries, offset);
	struct rvt_mregion *region;

	guard(rcu)();
	region = region_at(mr->pd, mr->lkey);
	if (region && mr->page_size != PAGE_SIZE) {
		region->page_shift = ilog2(mr->page_size);
		for (u32 page = 0; page < region->max_segs; page++)
			region->map[page / RVT_SEGSZ]->segs[page % RVT_SEGSZ].length = mr->page_size;
	}
	return mapped;
}

/* Posting */

/*
 * A registration cannot wait for a fence. So if an invalidation of its region does, that is carried out now. The region
 * has been given its new pages by this time, so the old key is of no more use.
 */
static void hasten_invalidation(struct rvt_qp *qp, u32 new_key)
{
	guard(spinlock)(&qp->s_lock);
	for (u32 index = qp->s_cur; index != qp->s_head; index = rvt_qp_swqe_incr(qp, index)) {
		struct ib_send_wr *waiting = &rvt_get_swqe_ptr(qp, index)->wr;
		u32 key = waiting->ex.invalidate_rkey;

		if (waiting->opcode == IB_WR_LOCAL_INV && !(waiting->send_flags & DONE) &&
		    key >> KEY_TAG_BITS == new_key >> KEY_TAG_BITS && invalidate(qp, key))
			waiting->send_flags |= DONE;
	}
}

/* Does what must be done as a request is posted, and says whether that has succeeded. */
static bool start_request(struct rvt_qp *qp, struct rvt_swqe *request)
{
	struct ib_send_wr *wr = &request->wr;

	switch ((int)wr->opcode) {
	case IB_WR_REG_MR:
		wr->send_flags |= DONE;
		hasten_invalidation(qp, request->reg_wr.key);
		return register_region(qp, &request->reg_wr);
	case IB_WR_LOCAL_INV:
		if (wr->send_flags & IB_SEND_FENCE)
			return may_invalidate(qp, wr->ex.invalidate_rkey);
		wr->send_flags |= DONE;
		return invalidate(qp, wr->ex.invalidate_rkey);
	default:
		return true;
	}
}

static bool will_be_flushed(struct rvt_qp *qp)
{
	return READ_ONCE(extension_of(qp)->will_fail) || ib_rvt_state_ops[READ_ONCE(qp->state)] & RVT_FLUSH_SEND;
}

/* Under s_hlock, once the request has its place in the queue and its numbers. */
static int setup_wqe(struct rvt_qp *qp, struct rvt_swqe *request, bool *call_send)
{
	struct ib_send_wr *wr = &request->wr;
	int error = qib_check_send_wqe(qp, request, call_send);

	if (error || qp->ibqp.qp_type != IB_QPT_RC)
		return error;
	if (wr->opcode == IB_WR_SEND && wr->send_flags & INVALIDATES)
		wr->opcode = IB_WR_SEND_WITH_INV;
	wr->send_flags &= ~(INVALIDATES | DONE);
	if (!will_be_flushed(qp) && !start_request(qp, request)) {
		wr->opcode = REFUSED;
		wr->send_flags &= ~DONE;
		WRITE_ONCE(extension_of(qp)->will_fail, true);
		/* Failing takes r_lock, which the caller's context may forbid. */
		*call_send = false;
	}
	/* It is no message, and it ends where the one before it does. So the driver completes it on that one's ACK. */
	if (is_local(request)) {
		qp->s_ssn--;
		request->lpsn = request->psn - 1;
	}
	return 0;
}

/* Posts a stand-in for a request whose local keys rdmavt has refused for no good reason. */
static bool post_again(struct ib_qp *qp, const struct ib_send_wr *refused)
{
	struct ib_send_wr copy = *refused;
	const struct ib_send_wr *unused;

	copy.next = NULL;
	if (will_be_flushed(ibqp_to_rvtqp(qp)) && !rvt_is_user_qp(ibqp_to_rvtqp(qp)) && copy.num_sge) {
		/* The registration of its key may be among those that are flushed. A flush tells nothing but wr_id. */
		copy.num_sge = 0;
	} else if (copy.opcode == IB_WR_SEND_WITH_INV) {
		/* rdmavt wants the right to write to this one's data, which it only reads. */
		copy.send_flags |= INVALIDATES;
	} else {
		return false;
	}
	copy.opcode = IB_WR_SEND;
	return !rdmavt_post_send(qp, &copy, &unused);
}

/* Only a failure may write to *bad: NFS and RDS read it after a success too. */
static int post_send(struct ib_qp *qp, const struct ib_send_wr *chain, const struct ib_send_wr **bad)
{
	for (;;) {
		const struct ib_send_wr *refused = chain;
		int error = rdmavt_post_send(qp, chain, &refused);

		if (!error)
			return 0;
		if (error != -EINVAL || qp->qp_type != IB_QPT_RC || !post_again(qp, refused)) {
			*bad = refused;
			return error;
		}
		chain = refused->next;
		if (!chain)
			return 0;
	}
}

/* Sending. All of it runs under s_lock. */

/* For a local request whose turn has come. */
enum ib_wc_status finish_local(struct rvt_qp *qp, struct rvt_swqe *request)
{
	struct ib_send_wr *wr = &request->wr;

	if (wr->send_flags & DONE || (wr->opcode == IB_WR_LOCAL_INV && invalidate(qp, wr->ex.invalidate_rkey)))
		return IB_WC_SUCCESS;
	/* Linux's name for a Memory Management Operation Error. */
	return IB_WC_MW_BIND_ERR;
}

/* A failure needs r_lock too, and drops s_lock for a moment. Its completion comes before the flushes that it causes. */
void complete_oldest(struct rvt_qp *qp, enum ib_wc_status status)
{
	rvt_send_complete(qp, rvt_get_swqe_ptr(qp, qp->s_last), status);
	if (status != IB_WC_SUCCESS && qp->state != IB_QPS_ERR) {
		spin_unlock(&qp->s_lock);
		rvt_rc_error(qp, IB_WC_WR_FLUSH_ERR);
		spin_lock(&qp->s_lock);
	}
}

static void complete_local(struct rvt_qp *qp, enum ib_wc_status status)
{
	if (status == IB_WC_SUCCESS) {
		complete_oldest(qp, status);
		return;
	}
	/* RVT_S_BUSY keeps other senders out, so none flushes the request first. A reset waits, as for RCU. */
	spin_unlock(&qp->s_lock);
	spin_lock(&qp->r_lock);
	spin_lock(&qp->s_lock);
	complete_oldest(qp, status);
	spin_unlock(&qp->r_lock);
}

/* Moves on from the local request at s_cur, unless it has to wait for those before it. */
static bool pass_local(struct rvt_qp *qp, struct rvt_swqe *request)
{
	struct ib_send_wr *wr = &request->wr;
	u32 next = rvt_qp_swqe_incr(qp, qp->s_cur);

	if (qp->s_cur != qp->s_tail) {
		/* Its neighbours are being sent again. */
		qp->s_cur = next;
	} else if (qp->s_cur == qp->s_last) {
		complete_local(qp, finish_local(qp, request));
	} else if (wr->send_flags & DONE && !(wr->send_flags & IB_SEND_FENCE)) {
		/* No ACK is to come if the requests before it only wait for their DMA to end. */
		if (qp->s_acked == qp->s_cur)
			qp->s_acked = next;
		qp->s_cur = qp->s_tail = next;
	} else {
		return false;
	}
	return true;
}

/* Returns the request that the driver will work on, if any. It stops by itself at one that it does not know. */
static struct rvt_swqe *prepare_request(struct rvt_qp *qp)
{
	while (qp->s_cur != smp_load_acquire(&qp->s_head)) {
		struct rvt_swqe *request = rvt_get_swqe_ptr(qp, qp->s_cur);
		struct ib_send_wr *wr = &request->wr;

		/* The two differ only in their opcodes. The change lasts, since the driver looks again when it resends. */
		if (wr->opcode == IB_WR_SEND_WITH_INV) {
			wr->opcode = IB_WR_SEND_WITH_IMM;
			wr->ex.imm_data = cpu_to_be32(wr->ex.invalidate_rkey);
			wr->send_flags |= INVALIDATES;
		}
		if (!is_local(request) || !(ib_rvt_state_ops[qp->state] & RVT_PROCESS_NEXT_SEND_OK) ||
		    !pass_local(qp, request))
			return request;
	}
	return NULL;
}

/*
 * Takes back the packet that has just been built, and goes on to the next response. The queue pair stays up, since a
 * duplicate of a Read that the requester has long had ends in this way too.
 */
static void abandon_read_response(struct rvt_qp *qp)
{
	rvt_put_mr(qp->s_rdma_mr);
	qp->s_rdma_mr = NULL;
	qp->s_hdrwords = 0;
	qp->s_rdma_ack_cnt--;
	qp->s_ack_state = OP(RDMA_READ_RESPONSE_LAST);
	qp->s_ack_queue[qp->s_tail_ack_queue].sent = 1;
}

int extended_make_rc_req(struct rvt_qp *qp, unsigned long *flags)
{
	struct rvt_swqe *request = prepare_request(qp);
	struct extension *extension = extension_of(qp);
	bool invalidates = request && request->wr.send_flags & INVALIDATES;
	int goes_on = qib_make_rc_req(qp, flags);
	struct ib_other_headers *headers = transport_headers(&extension->header);

	if (!goes_on || !qp->s_hdrwords)
		return goes_on;
	switch (ib_bth_get_opcode(headers)) {
	case OP(SEND_LAST_WITH_IMMEDIATE):
		if (invalidates)
			set_opcode(headers, OP(SEND_LAST_WITH_INVALIDATE));
		break;
	case OP(SEND_ONLY_WITH_IMMEDIATE):
		if (invalidates)
			set_opcode(headers, OP(SEND_ONLY_WITH_INVALIDATE));
		break;
	case OP(RDMA_READ_RESPONSE_FIRST) ... OP(RDMA_READ_RESPONSE_ONLY):
		if (qp->s_rdma_mr && is_revoked(qp->s_rdma_mr, extension->read_keys[qp->s_tail_ack_queue]))
			abandon_read_response(qp);
		break;
	}
	return goes_on;
}

/* Whether a local request has waited for all before it to complete, and they have. */
static bool local_is_due(struct rvt_qp *qp)
{
	u32 oldest = READ_ONCE(qp->s_last);

	/* A reset has cancelled the sender's work by the time that the last DMA ends, and may be about to free it. */
	return ib_rvt_state_ops[qp->state] & RVT_PROCESS_NEXT_SEND_OK && oldest != smp_load_acquire(&qp->s_head) &&
	       is_local(rvt_get_swqe_ptr(qp, oldest));
}

void extended_rc_send_complete(struct rvt_qp *qp, struct ib_header *header)
{
	qib_rc_send_complete(qp, header);
	if (local_is_due(qp))
		qib_schedule_send(qp);
}

/* Receiving. All of it runs under r_lock. */

/* The driver takes a Send with Invalidate for one with immediate data, and so handles its loss and its duplicates. */
void extended_rc_rcv(struct qib_ctxtdata *context, struct ib_header *header, int has_grh, void *data, u32 length,
		     struct rvt_qp *qp)
{
	struct ib_other_headers *headers = transport_headers(header);
	u8 opcode = ib_bth_get_opcode(headers);
	/* A response can make the driver cancel the timer of this wait, and then nothing of its own wakes the sender. */
	bool waits_after_rnr = READ_ONCE(qp->s_flags) & RVT_S_WAIT_RNR;

	extension_of(qp)->arriving_opcode = opcode;
	if (opcode == OP(SEND_LAST_WITH_INVALIDATE))
		set_opcode(headers, OP(SEND_LAST_WITH_IMMEDIATE));
	else if (opcode == OP(SEND_ONLY_WITH_INVALIDATE))
		set_opcode(headers, OP(SEND_ONLY_WITH_IMMEDIATE));
	qib_rc_rcv(context, header, has_grh, data, length, qp);
	if (waits_after_rnr || local_is_due(qp)) {
		guard(spinlock_irqsave)(&qp->s_lock);
		qib_schedule_send(qp);
	}
}

/* The driver checks a key only as a request starts. This keeps it, for the request's later packets. */
int extended_rkey_ok(struct rvt_qp *qp, struct rvt_sge *place, u32 length, u64 address, u32 key, int access)
{
	struct extension *extension = extension_of(qp);

	if (!look_up_remote_key(qp, place, length, address, key, access))
		return 0;
	if (access == IB_ACCESS_REMOTE_WRITE)
		extension->write_key = key;
	else if (access == IB_ACCESS_REMOTE_READ)
		extension->read_keys[container_of(place, struct rvt_ack_entry, rdma_sge) - qp->s_ack_queue] = key;
	return 1;
}

/* Once a key has been invalidated, not a byte more arrives through it. */
void extended_copy_sge(struct rvt_qp *qp, struct rvt_sge_state *place, void *data, u32 length, bool release, bool last)
{
	struct extension *extension = extension_of(qp);
	u8 opcode = extension->arriving_opcode;

	if (opcode < OP(RDMA_WRITE_FIRST) || opcode > OP(RDMA_WRITE_ONLY_WITH_IMMEDIATE) || !length ||
	    rvt_is_user_qp(qp)) {
		rvt_copy_sge(qp, place, data, length, release, last);
		return;
	}
	scoped_guard(read_lock_irqsave, &key_lock) {
		if (!is_revoked(place->sge.mr, extension->write_key)) {
			rvt_copy_sge(qp, place, data, length, release, last);
			return;
		}
	}
	/* In the error state the driver sends no ACK. */
	rvt_rc_error(qp, IB_WC_LOC_PROT_ERR);
}

/* Also called for sends, under s_lock alone. */
bool extended_cq_enter(struct rvt_cq *queue, struct ib_wc *completion, bool is_solicited)
{
	struct rvt_qp *qp = ibqp_to_rvtqp(completion->qp);
	u8 opcode = completion->opcode == IB_WC_RECV ? extension_of(qp)->arriving_opcode : 0;
	bool is_entered;
	u32 key;

	if (opcode != OP(SEND_LAST_WITH_INVALIDATE) && opcode != OP(SEND_ONLY_WITH_INVALIDATE))
		return rvt_cq_enter(queue, completion, is_solicited);
	key = be32_to_cpu(completion->ex.imm_data);
	completion->ex.invalidate_rkey = key;
	if (invalidate(qp, key)) {
		completion->wc_flags = IB_WC_WITH_INVALIDATE;
		return rvt_cq_enter(queue, completion, is_solicited);
	}
	completion->wc_flags = 0;
	completion->status = IB_WC_REM_INV_REQ_ERR;
	is_entered = rvt_cq_enter(queue, completion, is_solicited);
	rvt_rc_error(qp, IB_WC_WR_FLUSH_ERR);
	return is_entered;
}

/* The device */

static void *qp_priv_alloc(struct rvt_dev_info *device, struct rvt_qp *qp)
{
	struct extension *extension = kzalloc(sizeof(*extension), GFP_KERNEL);
	struct qib_qp_priv *state = extension ? qib_qp_priv_alloc(device, qp) : ERR_PTR(-ENOMEM);

	if (IS_ERR(state)) {
		kfree(extension);
	} else {
		kfree(state->s_hdr);
		state->s_hdr = &extension->header;
	}
	return state;
}

static void notify_qp_reset(struct rvt_qp *qp)
{
	qib_notify_qp_reset(qp);
	WRITE_ONCE(extension_of(qp)->will_fail, false);
}

/* The core calls this once rdmavt has filled in its verbs, and before anyone can use them. */
static int enable_driver(struct ib_device *device)
{
	rdmavt_post_send = device->ops.post_send;
	rdmavt_alloc_mr = device->ops.alloc_mr;
	rdmavt_map_mr_sg = device->ops.map_mr_sg;
	device->ops.post_send = post_send;
	device->ops.alloc_mr = alloc_mr;
	device->ops.map_mr_sg = map_mr_sg;
	return 0;
}

const enum ib_wc_opcode extended_wc_opcode[RVT_OPERATION_MAX] = {
	[IB_WR_SEND] = IB_WC_SEND,
	[IB_WR_SEND_WITH_IMM] = IB_WC_SEND,
	[IB_WR_SEND_WITH_INV] = IB_WC_SEND,
	[IB_WR_RDMA_WRITE] = IB_WC_RDMA_WRITE,
	[IB_WR_RDMA_WRITE_WITH_IMM] = IB_WC_RDMA_WRITE,
	[IB_WR_RDMA_READ] = IB_WC_RDMA_READ,
	[IB_WR_ATOMIC_CMP_AND_SWP] = IB_WC_COMP_SWAP,
	[IB_WR_ATOMIC_FETCH_AND_ADD] = IB_WC_FETCH_ADD,
	[IB_WR_LOCAL_INV] = IB_WC_LOCAL_INV,
	[IB_WR_REG_MR] = IB_WC_REG_MR,
};

int extended_register_device(struct rvt_dev_info *device)
{
	/*
	 * None is marked RVT_OPERATION_LOCAL. rdmavt would then carry it out even in the error state or with a full queue,
	 * and would report a bad key to the caller and not in a completion.
	 */
	static const struct rvt_operation_params added[RVT_OPERATION_MAX] = {
		[IB_WR_REG_MR] = { sizeof(struct ib_reg_wr), BIT(IB_QPT_RC), RVT_OPERATION_PRIV },
		[IB_WR_LOCAL_INV] = { sizeof(struct ib_send_wr), BIT(IB_QPT_RC), RVT_OPERATION_PRIV },
		[IB_WR_SEND_WITH_INV] = { sizeof(struct ib_send_wr), BIT(IB_QPT_RC) },
	};
	static struct rvt_operation_params operations[RVT_OPERATION_MAX];

	/* Each adapter writes the same values. */
	for (int opcode = 0; opcode < RVT_OPERATION_MAX; opcode++)
		operations[opcode] = added[opcode].length ? added[opcode] : device->post_parms[opcode];
	device->post_parms = operations;
	device->wc_opcode = extended_wc_opcode;
	device->dparms.props.device_cap_flags |= IB_DEVICE_MEM_MGT_EXTENSIONS;
	device->dparms.props.max_fast_reg_page_list_len = MAX_PAGES;
	device->driver_f.setup_wqe = setup_wqe;
	device->driver_f.qp_priv_alloc = qp_priv_alloc;
	device->driver_f.notify_qp_reset = notify_qp_reset;
	device->ibdev.ops.enable_driver = enable_driver;
	return rvt_register_device(device);
}

/* Shows in /sys/module/ib_qib/version. */
MODULE_VERSION("extended");
