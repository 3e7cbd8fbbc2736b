/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * What extended.c shares with extended_loopback.c.
 * The order of a queue pair's locks is r_lock, s_hlock, s_lock. key_lock comes last.
 */
#include "qib.h"

/* The opcode of a request that is to fail in its turn. */
#define REFUSED IB_WR_BIND_MW

/* A key changes its state under the write lock. Data is copied through it under the read lock. */
extern rwlock_t key_lock;

bool invalidate(struct rvt_qp *qp, u32 key);
bool look_up_remote_key(struct rvt_qp *qp, struct rvt_sge *place, u32 length, u64 address, u32 key, int access);

/* Whether it sends no packet. */
static inline bool is_local(const struct rvt_swqe *request)
{
	return request->wr.opcode == IB_WR_REG_MR || request->wr.opcode == IB_WR_LOCAL_INV || request->wr.opcode == REFUSED;
}

enum ib_wc_status finish_local(struct rvt_qp *qp, struct rvt_swqe *request);
void complete_oldest(struct rvt_qp *qp, enum ib_wc_status status);
