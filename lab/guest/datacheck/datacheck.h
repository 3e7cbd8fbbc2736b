/* qibemu-datacheck: moves seeded data between two InfiniBand ports and compares every byte. */
#ifndef DATACHECK_H
#define DATACHECK_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { EXIT_USAGE = 2, NONE = -1, MAX_PIECES = 4, GRH_BYTES = 40, QKEY = 0x51b0c4ec };

enum op { OP_SEND, OP_SEND_IMM, OP_WRITE, OP_WRITE_IMM, OP_READ, OP_ATOMIC, OP_COUNT };
extern const char *const op_names[OP_COUNT];

/* What is to be moved. The client chooses it and sends it to the server. */
struct plan {
	uint64_t seed;
	int64_t flip; /* the offset of the byte to spoil, or NONE */
	uint32_t transport; /* an enum ibv_qp_type */
	uint32_t ops; /* a bit for each enum op */
	uint32_t max_size, rounds;
};

/* What each end chooses for itself. */
struct local {
	const char *device, *server, *tcp_port;
	int port, pkey_index, gid_index, path_bits, sl, mtu_bytes, ack_timeout, timeout_s, surplus_bytes;
};

/* What one end must know of the other. */
struct address {
	union ibv_gid gid;
	uint64_t arena;
	uint32_t rkey, qpn, psn, mtu_bytes;
	uint16_t lid, surplus_bytes;
};

/* One end of a connected pair. All data moves within its one registered arena. */
struct end {
	struct local local;
	struct plan plan;
	struct address peer;
	int tcp;
	uint32_t mtu_bytes;
	uint8_t *arena;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	char doing[128]; /* the step under way, for messages */
};

/* peer.c: the side channel, over TCP. */
_Noreturn void fail(const struct end *end, const char *format, ...) __attribute__((format(printf, 2, 3)));
void meet(struct end *end);
void exchange(struct end *end, const void *ours, void *theirs, size_t bytes);
void barrier(struct end *end);
void await_readable(struct end *end, int fd);

/* queue.c: the queue pair. */
void connect_queue(struct end *end, size_t arena_bytes);
void post_receive(struct end *end, struct ibv_sge *pieces, int count);
struct ibv_wc perform(struct end *end, struct ibv_send_wr *request);
struct ibv_wc await_completion(struct end *end);

/* transfers.c: the checks. */
size_t arena_size(const struct plan *plan);
void run_plan(struct end *end);

#endif
