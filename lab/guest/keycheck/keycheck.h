/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * Checks fast registration and invalidation (InfiniBand 10.6) between two RC queue pairs of one adapter.
 * A check runs on after a failure, but waits for nothing more. Only the first failure is logged.
 */
#include <linux/delay.h>
#include <rdma/ib_verbs.h>

enum { MTU = 1024, DEPTH = 64, SLOTS = 8, MAX_MESSAGE = 4 * MTU, MAX_PAGES = 512, WAIT_SECONDS = 20 };
/* The wait for an ACK is 4.096 us times 2 to this power. */
enum ack_timeout { SHORT_TIMEOUT = 13, LOSSY_TIMEOUT = 15, LONG_TIMEOUT = 20 };
enum { ALL_ACCESS = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC };

/* Scattered pages, of which the part from offset on is mapped. wanted is what all of them should hold. */
struct region {
	struct ib_mr *mr;
	struct scatterlist *pieces;
	u8 *bytes, *wanted;
	u32 size, offset;
};

/* Where a request goes. */
struct place {
	u64 address;
	u32 key;
};

/* A queue pair, in a protection domain of its own. Requests and messages are numbered from 0. */
struct end {
	struct ib_pd *pd;
	struct ib_cq *send_cq, *receive_cq;
	struct ib_qp *qp;
	u32 port;
	struct region regions[SLOTS];
	u32 posted, completed;
	struct ib_send_wr requests[DEPTH];
	u32 sent, awaited, received;
	u8 outbox[SLOTS][MAX_MESSAGE], inbox[SLOTS][MAX_MESSAGE], wanted[MAX_MESSAGE];
};

/* The peer reads and writes the owner's regions. */
struct pair {
	struct end owner, peer;
	bool is_loopback;
	u32 connections;
};

/* main.c */
extern bool has_failed;
bool holds(long value, long wanted, const char *text, const char *function, int line);
#define expect(value, wanted) holds(value, wanted, #value, __func__, __LINE__)
#define await(condition) ({ \
	unsigned long deadline = jiffies + WAIT_SECONDS * HZ; \
	bool is_met; \
	while (!(is_met = (condition)) && !READ_ONCE(has_failed) && time_before(jiffies, deadline)) \
		usleep_range(200, 400); \
	holds(is_met, true, #condition, __func__, __LINE__); \
})

/* pair.c */
struct pair *open_pair(struct ib_device *device, bool is_loopback, u32 regions, u32 pages);
void close_pair(struct pair *pair);
void reconnect(struct pair *pair, enum ack_timeout timeout);
void move(struct end *end, enum ib_qp_state state);
enum ib_qp_state state_of(struct end *end);
void fill(u8 *bytes, u32 length, u32 seed);
void map(struct region *region, u32 offset, u32 length);
void scramble(struct region *region);
void compare(struct region *region);
struct place place_in(struct region *region, u32 at);
struct ib_sge part_of(struct region *region, u32 at, u32 length);

/* requests.c. Those that post return the request's number. */
u32 post(struct end *end, struct ib_send_wr *request);
u32 post_registration(struct end *end, struct region *region, int access, int flags);
u32 post_invalidation(struct end *end, u32 key, int flags);
u32 post_rdma(struct end *end, enum ib_wr_opcode opcode, struct ib_sge own, struct place theirs, int flags);
u32 post_message(struct end *end, enum ib_wr_opcode opcode, u32 length, u32 key, int flags);
void post_receive(struct end *end);
void expect_message(struct end *end, enum ib_wr_opcode opcode, u32 length, u32 key);
void expect_failed_receive(struct end *end, enum ib_wc_status status);
void expect_no_completion(struct end *end);
void expect_success(struct end *end);
void expect_failure(struct end *end, u32 number, enum ib_wc_status status);
void foresee(enum ib_wr_opcode opcode, struct region *own, struct region *theirs, u32 at, u32 length);
u32 offer(struct end *end, struct region *region, int access);
void transfer(struct pair *pair, enum ib_wr_opcode opcode, struct region *region, u32 at, u32 length);
void expect_open(struct pair *pair, struct region *region);
void expect_refusal(struct pair *pair, u32 number, enum ib_wc_status status);
void expect_closed(struct pair *pair, enum ib_wr_opcode opcode, struct place place);
void expect_invalid(struct pair *pair, struct region *region);

/* The checks. Each gets a connected pair, where the peer's first region is registered. */
typedef void check_function(struct pair *pair);
check_function check_layouts, check_large_pages, check_other_operations, check_access, check_local_invalidation,
	check_remote_invalidation, check_bad_local_keys, check_bad_remote_keys, check_cut_write, check_cut_read;
check_function check_order, check_fence, check_flush, check_reset;
check_function check_load;
