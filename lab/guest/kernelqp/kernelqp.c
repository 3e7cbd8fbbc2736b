// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Checks the queue pairs that kernel code gets, whose rings are not those of programs. It needs no peer.
 * Loading it runs the checks on each adapter, and fails if one does.
 */
#include <linux/module.h>
#include <rdma/ib_verbs.h>

enum { PORT = 1, DEPTH = 5, ROUNDS = 2 * (DEPTH + 1) };

static int adapters, failures;

static bool holds(long value, long wanted, const char *text, int line)
{
	if (value != wanted && !failures++)
		pr_err("kernelqp: line %d: %s is %ld, not %ld\n", line, text, value, wanted);
	return value == wanted;
}

#define expect(value, wanted) holds(value, wanted, #value, __LINE__)

static int move(struct ib_qp *qp, enum ib_qp_state state)
{
	struct ib_qp_attr wanted = { .qp_state = state, .port_num = PORT };
	int first = IB_QP_PKEY_INDEX | IB_QP_PORT | (qp->qp_type == IB_QPT_UD ? IB_QP_QKEY : IB_QP_ACCESS_FLAGS);

	return ib_modify_qp(qp, &wanted, IB_QP_STATE | (state == IB_QPS_INIT ? first : 0));
}

static int post_receive(struct ib_qp *qp, u64 id)
{
	return ib_post_recv(qp, &(struct ib_recv_wr){ .wr_id = id }, NULL);
}

static void check_rings(struct ib_qp *qp)
{
	struct ib_wc done[DEPTH + 1];
	int round, i;

	for (round = 0; round < ROUNDS; round++) {
		expect(post_receive(qp, 0), -EINVAL);
		expect(move(qp, IB_QPS_RTS), -EINVAL);
		expect(move(qp, IB_QPS_INIT), 0);
		expect(ib_post_send(qp, &(struct ib_send_wr){ .opcode = IB_WR_SEND }, NULL), -EINVAL);
		for (i = 0; i < DEPTH; i++)
			expect(post_receive(qp, round * DEPTH + i), 0);
		expect(post_receive(qp, 0), -ENOMEM);

		/* The flush fills the completion queue, from a new place in each round. */
		expect(move(qp, IB_QPS_ERR), 0);
		if (!expect(ib_poll_cq(qp->recv_cq, DEPTH + 1, done), DEPTH))
			return;
		for (i = 0; i < DEPTH; i++) {
			expect(done[i].wr_id, round * DEPTH + i);
			expect(done[i].status, IB_WC_WR_FLUSH_ERR);
		}
		expect(move(qp, IB_QPS_RESET), 0);
	}
}

static void check_type(struct ib_pd *pd, struct ib_cq *cq, enum ib_qp_type type, u32 entries, int outcome)
{
	struct ib_qp_init_attr wanted = {
		.qp_type = type,
		.port_num = PORT,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = entries, .max_recv_wr = entries, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ib_qp *qp = ib_create_qp(pd, &wanted);

	if (expect(PTR_ERR_OR_ZERO(qp), outcome) && !outcome)
		check_rings(qp);
	if (!IS_ERR(qp))
		expect(ib_destroy_qp(qp), 0);
}

static int check_adapter(struct ib_device *device)
{
	struct ib_pd *pd = ib_alloc_pd(device, 0);
	struct ib_cq *cq = ib_create_cq(device, NULL, NULL, NULL, &(struct ib_cq_init_attr){ .cqe = DEPTH });

	adapters++;
	if (expect(PTR_ERR_OR_ZERO(pd), 0) && expect(PTR_ERR_OR_ZERO(cq), 0)) {
		check_type(pd, cq, IB_QPT_RC, DEPTH, 0);
		check_type(pd, cq, IB_QPT_UC, DEPTH, 0);
		check_type(pd, cq, IB_QPT_UD, DEPTH, 0);
		check_type(pd, cq, IB_QPT_RC, device->attrs.max_qp_wr + 1, -EINVAL);
		check_type(pd, cq, IB_QPT_RAW_PACKET, DEPTH, -EOPNOTSUPP);
		/* A port has one of each, and the MAD layer holds them. */
		check_type(pd, cq, IB_QPT_SMI, DEPTH, -EINVAL);
		check_type(pd, cq, IB_QPT_GSI, DEPTH, -EINVAL);
	}
	if (!IS_ERR(cq))
		ib_destroy_cq(cq);
	if (!IS_ERR(pd))
		ib_dealloc_pd(pd);
	return 0;
}

static int __init kernelqp_init(void)
{
	static struct ib_client client = { .name = "kernelqp", .add = check_adapter };
	int error = ib_register_client(&client);

	if (error)
		return error;
	ib_unregister_client(&client);
	return failures ? -EIO : adapters ? 0 : -ENODEV;
}

static void __exit kernelqp_exit(void)
{
}

module_init(kernelqp_init);
module_exit(kernelqp_exit);
MODULE_DESCRIPTION("Checks the InfiniBand queue pairs of kernel code");
MODULE_LICENSE("Dual BSD/GPL");
