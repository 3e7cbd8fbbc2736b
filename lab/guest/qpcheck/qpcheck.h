/* qibemu-qpcheck: holds the first adapter's queue pairs and queues to the rules of the verbs. It needs no peer. */
#ifndef QPCHECK_H
#define QPCHECK_H

#include <infiniband/verbs.h>

#include "../check.h"

enum { PORT = 1, QKEY = 0x7322 };

/* For the verbs that return an object. */
#define must_refuse(call, error) must_equal((call) ? 0 : errno, error)

extern struct ibv_context *context;
extern struct ibv_device_attr limits;
extern struct ibv_pd *pd;

/* objects.c */
struct ibv_cq *make_cq(int entries);
struct ibv_qp_init_attr recipe(enum ibv_qp_type type, struct ibv_cq *cq, unsigned entries);
struct ibv_qp *make_qp(struct ibv_qp_init_attr recipe);
struct ibv_qp_attr attributes(const struct ibv_qp *qp, enum ibv_qp_state state);
int mask(const struct ibv_qp *qp, enum ibv_qp_state state);
int move(struct ibv_qp *qp, enum ibv_qp_state state);
void connect_to_itself(struct ibv_qp *qp);
enum ibv_qp_state state_of(struct ibv_qp *qp);
enum ibv_event_type next_event(void);

/* lifecycle.c */
void check_states(void);
void check_refusals(void);
void check_exhaustion(void);

/* queues.c */
void check_send_queue(void);
void check_receive_queue(void);
void check_shared_queue(void);
void check_completion_queue(void);

#endif
