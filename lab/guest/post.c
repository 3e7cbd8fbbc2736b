/* qibemu-post: posts exactly the requests that it is given, from one port of a card to another, and nothing else.
 * One process holds both queue pairs, so no side channel adds to the ports' counts. */
#include <arpa/inet.h>
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static const char usage[] =
	"Usage: qibemu-post [OPTION]... REQUEST...\n"
	"Posts the requests at once on port 1 of the first device, to a queue pair on port 2, and waits for them.\n"
	"A REQUEST is send, send-imm, write, write-imm, read, add or swap. Sequence numbers start at 0.\n"
	"\n"
	"  --from PORT        the requester's port [1]\n"
	"  --to PORT          the responder's port; the same one loops back in the driver [2]\n"
	"  --transport NAME   rc, uc or ud [rc]\n"
	"  --count N          post the whole list this often [1]\n"
	"  --size BYTES       of each message but an atomic; the path's MTU is 1024 [64]\n"
	"  --offset BYTES     from the start of a page to the requester's buffer [0]\n"
	"  --sl N             the service level [0]\n"
	"  --receives N       how many receives to post and wait for [as many as the requests need]\n"
	"  --ack-timeout N    on rc, resend after 4.096 us << N [22]\n"
	"  --retries N        on rc, give up after so many resends, 0 to 7 [7]\n"
	"  --rnr-retries N    the same for a responder with no receive; 7 is for ever [7]\n"
	"  --wrong-rkey       name memory that the responder does not have\n"
	"  --mlid LID         on ud, send to this multicast LID; the responder attaches if it has receives\n"
	"  --mgid GID         the group's GID [ff12::7322]\n"
	"  --stay             keep the queue pairs, after the last completion, until SIGTERM\n"
	"\n"
	"Exit status: 0 if every request succeeded, 1 if not, 2 for a wrong command line.\n";

enum {
	EXIT_USAGE = 2,
	MAX_REQUESTS = 4096,
	MAX_SIZE = 1 << 24,
	PAGE_BYTES = 4096,
	ATOMIC_BYTES = 8,
	MAX_READS = 16,
	QKEY = 0x7322,
	MULTICAST_QPN = 0xffffff,
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

static const struct kind {
	const char *name;
	enum ibv_wr_opcode opcode;
	bool needs_receive;
} kinds[] = {
	{ "send", IBV_WR_SEND, true },
	{ "send-imm", IBV_WR_SEND_WITH_IMM, true },
	{ "write", IBV_WR_RDMA_WRITE, false },
	{ "write-imm", IBV_WR_RDMA_WRITE_WITH_IMM, true },
	{ "read", IBV_WR_RDMA_READ, false },
	{ "add", IBV_WR_ATOMIC_FETCH_AND_ADD, false },
	{ "swap", IBV_WR_ATOMIC_CMP_AND_SWP, false },
};

static const struct transport {
	const char *name;
	enum ibv_qp_type type;
	size_t kinds; /* it has this many, from the first */
} transports[] = { { "rc", IBV_QPT_RC, 7 }, { "uc", IBV_QPT_UC, 4 }, { "ud", IBV_QPT_UD, 2 } };

struct plan {
	const struct transport *transport;
	const struct kind *requests[MAX_REQUESTS];
	int request_count, receives, from, to, size, offset, sl, ack_timeout, retries, rnr_retries, mlid;
	union ibv_gid mgid;
	bool wrong_rkey, stay;
};

struct end {
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	int port;
	uint16_t lid;
};

static int number(const char *option, long least, long most)
{
	char *rest;
	long value = strtol(optarg, &rest, strncasecmp(optarg, "0x", 2) ? 10 : 16);
	if (!isdigit((unsigned char)*optarg) || *rest || value < least || value > most)
		errx(EXIT_USAGE, "--%s takes a number from %ld to %ld, not '%s'", option, least, most, optarg);
	return value;
}

static const struct transport *find_transport(const char *name)
{
	for (size_t i = 0; i < COUNT(transports); i++)
		if (!strcasecmp(name, transports[i].name))
			return &transports[i];
	errx(EXIT_USAGE, "--transport takes rc, uc or ud, not '%s'", name);
}

static const struct kind *find_kind(const struct transport *transport, const char *name)
{
	for (size_t i = 0; i < transport->kinds; i++)
		if (!strcasecmp(name, kinds[i].name))
			return &kinds[i];
	errx(EXIT_USAGE, "%s has no request '%s'; see --help", transport->name, name);
}

static void parse(int argc, char **argv, struct plan *plan)
{
	static const struct option options[] = {
		{ "from", required_argument, NULL, 'f' },        { "to", required_argument, NULL, 't' },
		{ "transport", required_argument, NULL, 'x' },   { "count", required_argument, NULL, 'n' },
		{ "size", required_argument, NULL, 's' },        { "offset", required_argument, NULL, 'o' },
		{ "sl", required_argument, NULL, 'l' },          { "receives", required_argument, NULL, 'r' },
		{ "ack-timeout", required_argument, NULL, 'a' }, { "retries", required_argument, NULL, 'e' },
		{ "rnr-retries", required_argument, NULL, 'E' }, { "wrong-rkey", no_argument, NULL, 'k' },
		{ "mlid", required_argument, NULL, 'm' },        { "mgid", required_argument, NULL, 'g' },
		{ "stay", no_argument, NULL, 'y' },              { "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const char *mgid = "ff12::7322";
	int rounds = 1, receives = -1;
	for (int letter, index = 0; (letter = getopt_long(argc, argv, "h", options, &index)) != -1;) {
		const char *name = options[index].name;
		switch (letter) {
		case 'f': plan->from = number(name, 1, UINT8_MAX); break;
		case 't': plan->to = number(name, 1, UINT8_MAX); break;
		case 'x': plan->transport = find_transport(optarg); break;
		case 'n': rounds = number(name, 1, MAX_REQUESTS); break;
		case 's': plan->size = number(name, 0, MAX_SIZE); break;
		case 'o': plan->offset = number(name, 0, PAGE_BYTES - 1); break;
		case 'l': plan->sl = number(name, 0, 15); break;
		case 'r': receives = number(name, 0, MAX_REQUESTS); break;
		case 'a': plan->ack_timeout = number(name, 1, 31); break;
		case 'e': plan->retries = number(name, 0, 7); break;
		case 'E': plan->rnr_retries = number(name, 0, 7); break;
		case 'k': plan->wrong_rkey = true; break;
		case 'm': plan->mlid = number(name, 0xc000, 0xfffe); break;
		case 'g': mgid = optarg; break;
		case 'y': plan->stay = true; break;
		case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
		default: errx(EXIT_USAGE, "see --help");
		}
	}
	if (inet_pton(AF_INET6, mgid, plan->mgid.raw) != 1 || plan->mgid.raw[0] != 0xff)
		errx(EXIT_USAGE, "--mgid takes a GID that starts with ff, not '%s'", mgid);
	if (plan->mlid && plan->transport->type != IBV_QPT_UD)
		errx(EXIT_USAGE, "--mlid needs --transport ud");
	int listed = argc - optind;
	if (!listed || listed > MAX_REQUESTS / rounds)
		errx(EXIT_USAGE, "give from 1 to %d requests in all; see --help", MAX_REQUESTS);
	plan->request_count = listed * rounds;
	for (int i = 0; i < plan->request_count; i++) {
		plan->requests[i] = find_kind(plan->transport, argv[optind + i % listed]);
		plan->receives += plan->requests[i]->needs_receive;
	}
	if (receives >= 0)
		plan->receives = receives;
}

/* For verbs that return NULL and set errno. */
static void *need(void *made, const char *what)
{
	if (!made)
		err(EXIT_FAILURE, "cannot %s", what);
	return made;
}

/* For verbs that return an error number. */
static void succeed(int error, const char *what)
{
	if (error)
		errx(EXIT_FAILURE, "cannot %s: %s", what, strerror(error < 0 ? errno : error));
}

static struct end create_end(const struct plan *plan, struct ibv_pd *pd, struct ibv_cq *cq, int port)
{
	struct ibv_port_attr attr;
	if (ibv_query_port(pd->context, port, &attr))
		errx(EXIT_FAILURE, "the device has no port %d; a QLE7342 has two", port);
	if (attr.state != IBV_PORT_ACTIVE)
		errx(EXIT_FAILURE, "port %d is not Active; start a subnet manager", port);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = plan->transport->type, .sq_sig_all = 1,
		.cap = { .max_send_wr = plan->request_count, .max_recv_wr = plan->receives + 1,
			 .max_send_sge = 1, .max_recv_sge = 1 },
	};
	/* The extra page holds the offset, a GRH or an atomic's word. */
	size_t bytes = plan->size + PAGE_BYTES + ATOMIC_BYTES;
	void *buffer = memset(need(valloc(bytes), "allocate memory"), 0, bytes);
	return (struct end){
		.qp = need(ibv_create_qp(pd, &init), "create a queue pair"),
		.mr = need(ibv_reg_mr(pd, buffer, bytes, ACCESS), "register memory (see ulimit -l)"),
		.port = port, .lid = attr.lid,
	};
}

static struct ibv_ah_attr path(const struct plan *plan, const struct end *from, const struct end *to)
{
	return (struct ibv_ah_attr){
		.dlid = plan->mlid ? plan->mlid : to->lid, .sl = plan->sl, .port_num = from->port,
		.is_global = plan->mlid != 0, .grh = { .dgid = plan->mgid, .hop_limit = 1 },
	};
}

static void connect_end(const struct plan *plan, const struct end *end, const struct end *peer)
{
	bool reliable = plan->transport->type == IBV_QPT_RC, datagram = plan->transport->type == IBV_QPT_UD;
	struct ibv_qp_attr attr = {
		.port_num = end->port, .qkey = QKEY, .qp_access_flags = ACCESS, .ah_attr = path(plan, end, peer),
		.path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num, .min_rnr_timer = 12,
		.max_rd_atomic = MAX_READS, .max_dest_rd_atomic = MAX_READS,
		.timeout = plan->ack_timeout, .retry_cnt = plan->retries, .rnr_retry = plan->rnr_retries,
	};
	const struct { enum ibv_qp_state state; int fields; } steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS) },
		{ IBV_QPS_RTR, (datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
			       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0) },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN |
			       (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0) },
	};
	for (size_t i = 0; i < COUNT(steps); i++) {
		attr.qp_state = steps[i].state;
		succeed(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | steps[i].fields), "connect a queue pair");
	}
}

static void post_receives(const struct plan *plan, const struct end *responder)
{
	const struct ibv_mr *mr = responder->mr;
	struct ibv_sge buffer = { .addr = (uintptr_t)mr->addr, .length = mr->length, .lkey = mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &buffer, .num_sge = 1 }, *refused;
	for (int i = 0; i < plan->receives; i++)
		succeed(ibv_post_recv(responder->qp, &receive, &refused), "post a receive");
	if (plan->mlid && plan->receives)
		succeed(ibv_attach_mcast(responder->qp, &plan->mgid, plan->mlid), "attach to the group");
}

static void post_requests(const struct plan *plan, const struct end *requester, const struct end *responder)
{
	struct ibv_ah_attr route = path(plan, requester, responder);
	bool datagram = plan->transport->type == IBV_QPT_UD;
	struct ibv_ah *ah = datagram ? need(ibv_create_ah(requester->qp->pd, &route), "create an address handle") : NULL;
	uintptr_t near = (uintptr_t)requester->mr->addr, far = (uintptr_t)responder->mr->addr;
	struct ibv_sge message = { .addr = near + plan->offset, .length = plan->size, .lkey = requester->mr->lkey };
	struct ibv_sge word = { .addr = near, .length = ATOMIC_BYTES, .lkey = requester->mr->lkey };
	uint32_t rkey = responder->mr->rkey ^ plan->wrong_rkey;

	struct ibv_send_wr *chain = need(calloc(plan->request_count, sizeof(*chain)), "allocate memory"), *refused;
	for (int i = 0; i < plan->request_count; i++) {
		struct ibv_send_wr *request = &chain[i];
		*request = (struct ibv_send_wr){
			.wr_id = i + 1, .next = i + 1 < plan->request_count ? request + 1 : NULL,
			.opcode = plan->requests[i]->opcode, .sg_list = &message, .num_sge = 1,
		};
		if (datagram) {
			request->wr.ud.ah = ah;
			request->wr.ud.remote_qpn = plan->mlid ? MULTICAST_QPN : responder->qp->qp_num;
			request->wr.ud.remote_qkey = QKEY;
		} else if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
			request->sg_list = &word;
			request->wr.atomic.remote_addr = far;
			request->wr.atomic.rkey = rkey;
		} else {
			request->wr.rdma.remote_addr = far;
			request->wr.rdma.rkey = rkey;
		}
	}
	succeed(ibv_post_send(requester->qp, chain, &refused), "post the requests");
}

/* Stops at the first failure. Sleeps rather than spins: the host's cores are better spent on the model. */
static bool await_completions(const struct plan *plan, struct ibv_cq *cq)
{
	for (int left = plan->request_count + plan->receives; left;) {
		struct ibv_wc done;
		succeed(ibv_req_notify_cq(cq, 0), "arm the CQ");
		int found = ibv_poll_cq(cq, 1, &done);
		if (found < 0)
			errx(EXIT_FAILURE, "cannot poll the CQ");
		if (found && done.status != IBV_WC_SUCCESS) {
			warnx("a %s ended with \"%s\"", done.wr_id ? plan->requests[done.wr_id - 1]->name : "receive",
			      ibv_wc_status_str(done.status));
			return false;
		}
		left -= found;
		if (!found) {
			succeed(ibv_get_cq_event(cq->channel, &cq, &(void *){ NULL }), "read a CQ event");
			ibv_ack_cq_events(cq, 1);
		}
	}
	return true;
}

int main(int argc, char **argv)
{
	static struct plan plan = {
		.transport = transports, .from = 1, .to = 2, .size = 64, .ack_timeout = 22, .retries = 7, .rnr_retries = 7,
	};
	parse(argc, argv, &plan);
	setlinebuf(stdout);
	sigset_t leave;
	sigemptyset(&leave);
	sigaddset(&leave, SIGTERM);
	if (plan.stay)
		sigprocmask(SIG_BLOCK, &leave, NULL);

	struct ibv_device **devices = ibv_get_device_list(NULL);
	if (!devices || !*devices)
		errx(EXIT_FAILURE, "found no RDMA device");
	struct ibv_context *context = need(ibv_open_device(*devices), "open the device");
	struct ibv_pd *pd = need(ibv_alloc_pd(context), "allocate a protection domain");
	struct ibv_comp_channel *channel = need(ibv_create_comp_channel(context), "create a channel");
	struct ibv_cq *cq = need(ibv_create_cq(context, plan.request_count + plan.receives, NULL, channel, 0), "create a CQ");
	struct end requester = create_end(&plan, pd, cq, plan.from), responder = create_end(&plan, pd, cq, plan.to);
	connect_end(&plan, &requester, &responder);
	connect_end(&plan, &responder, &requester);
	printf("from LID %u QP %u to LID %u QP %u\n", requester.lid, requester.qp->qp_num, responder.lid, responder.qp->qp_num);

	post_receives(&plan, &responder);
	post_requests(&plan, &requester, &responder);
	bool succeeded = await_completions(&plan, cq);
	if (plan.stay)
		sigwait(&leave, &(int){ 0 });
	return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
