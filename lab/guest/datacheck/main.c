/* The command line. */
#include "datacheck.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const char usage[] =
	"Usage: qibemu-datacheck [OPTION]...          wait for a client\n"
	"       qibemu-datacheck [OPTION]... SERVER   be the client\n"
	"Moves seeded data both ways between two InfiniBand ports, and compares every byte.\n"
	"\n"
	"For each end:\n"
	"  --device NAME     the device [the first]\n"
	"  --port N          its port [1]\n"
	"  --pkey-index N    the P_Key to use [0]\n"
	"  --gid-index N     send a GRH, with this source GID [no GRH]\n"
	"  --path-bits N     use the LID this far above the port's first; needs an LMC [0]\n"
	"  --sl N            the service level [0]\n"
	"  --mtu BYTES       256 to 4096; the smaller of the two ends holds [the port's]\n"
	"  --ack-timeout N   on rc, resend after 4.096 us << N, and give up after 8 tries [17]\n"
	"  --tcp-port N      where the ends meet [18515]\n"
	"  --timeout SECONDS the longest wait for any one step [60]\n"
	"  --surplus BYTES   let a ud send-imm arrive this much too long; ib_qib adds 4 [0]\n"
	"                    the largest is then so much shorter than the MTU\n"
	"The client decides:\n"
	"  --transport NAME  rc, uc or ud; on uc and ud a lost packet is a failure [rc]\n"
	"  --op NAME         send, send-imm, write, write-imm, read or atomic; may be repeated\n"
	"                    [all that the transport has]\n"
	"  --max-size BYTES  the largest message; on ud, at most the MTU [8388608]\n"
	"  --rounds N        how often to go through the sizes [1]\n"
	"  --seed N          chooses the data, the odd sizes and the offsets [1]\n"
	"  --flip OFFSET     spoil this byte before it is sent, to show that the check fails\n"
	"\n"
	"Exit status: 0 if all was intact, 1 if not, 2 for a wrong command line.\n";

enum {
	MAX_SIZE_LIMIT = 1 << 30,
	ACK_TIMEOUT = 17, /* about 0.5 s: an emulated peer can be slow */
};

static const char *const transport_names[] = { "rc", "uc", "ud" };
static const struct { enum ibv_qp_type type; enum op first_lacking; } transports[] = {
	{ IBV_QPT_RC, OP_COUNT }, { IBV_QPT_UC, OP_READ }, { IBV_QPT_UD, OP_WRITE },
};

static uint64_t number(const char *option, uint64_t least, uint64_t most)
{
	char *rest;
	errno = 0;
	uint64_t value = strtoull(optarg, &rest, strncasecmp(optarg, "0x", 2) ? 10 : 16);
	if (errno || !isdigit((unsigned char)*optarg) || *rest || value < least || value > most)
		errx(EXIT_USAGE, "--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", option, least, most, optarg);
	return value;
}

static size_t choice(const char *option, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!strcasecmp(optarg, names[i]))
			return i;
	errx(EXIT_USAGE, "there is no --%s '%s'; --help lists the choices", option, optarg);
}

static void parse(int argc, char **argv, struct local *local, struct plan *plan)
{
	static const struct option options[] = {
		{ "device", required_argument, NULL, 'd' },     { "port", required_argument, NULL, 'i' },
		{ "pkey-index", required_argument, NULL, 'k' }, { "gid-index", required_argument, NULL, 'g' },
		{ "sl", required_argument, NULL, 'l' },         { "mtu", required_argument, NULL, 'm' },
		{ "tcp-port", required_argument, NULL, 'p' },   { "timeout", required_argument, NULL, 'w' },
		{ "transport", required_argument, NULL, 't' },  { "op", required_argument, NULL, 'o' },
		{ "max-size", required_argument, NULL, 's' },   { "rounds", required_argument, NULL, 'n' },
		{ "seed", required_argument, NULL, 'r' },       { "flip", required_argument, NULL, 'f' },
		{ "surplus", required_argument, NULL, 'u' },    { "path-bits", required_argument, NULL, 'b' },
		{ "ack-timeout", required_argument, NULL, 'a' }, { "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	size_t transport = 0;
	for (int letter, index = 0; (letter = getopt_long(argc, argv, "h", options, &index)) != -1;) {
		const char *name = options[index].name;
		switch (letter) {
		case 'd': local->device = optarg; break;
		case 'i': local->port = number(name, 1, UINT8_MAX); break;
		case 'k': local->pkey_index = number(name, 0, UINT16_MAX); break;
		case 'g': local->gid_index = number(name, 0, UINT8_MAX); break;
		case 'b': local->path_bits = number(name, 0, INT8_MAX); break;
		case 'l': local->sl = number(name, 0, 15); break;
		case 'm': local->mtu_bytes = number(name, 256, 4096); break;
		case 'a': local->ack_timeout = number(name, 1, 31); break;
		case 'p': number(name, 1, UINT16_MAX); local->tcp_port = optarg; break;
		case 'w': local->timeout_s = number(name, 1, 24 * 60 * 60); break;
		case 'u': local->surplus_bytes = number(name, 0, 16); break;
		case 't': transport = choice(name, transport_names, COUNT(transport_names)); break;
		case 'o': plan->ops |= 1u << choice(name, op_names, OP_COUNT); break;
		case 's': plan->max_size = number(name, 0, MAX_SIZE_LIMIT); break;
		case 'n': plan->rounds = number(name, 1, UINT32_MAX); break;
		case 'r': plan->seed = number(name, 0, UINT64_MAX); break;
		case 'f': plan->flip = number(name, 0, MAX_SIZE_LIMIT); break;
		case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
		default: errx(EXIT_USAGE, "see --help");
		}
	}
	if (argc - optind > 1)
		errx(EXIT_USAGE, "name one server at most");
	if (local->mtu_bytes & (local->mtu_bytes - 1))
		errx(EXIT_USAGE, "--mtu takes 256, 512, 1024, 2048 or 4096");
	uint32_t possible = (1u << transports[transport].first_lacking) - 1;
	if (plan->ops & ~possible)
		errx(EXIT_USAGE, "%s has no %s; use rc", transport_names[transport], op_names[__builtin_ctz(plan->ops & ~possible)]);
	local->server = argv[optind];
	plan->transport = transports[transport].type;
	plan->ops = plan->ops ? plan->ops : possible;
}

int main(int argc, char **argv)
{
	struct end end = {
		.local = { .tcp_port = "18515", .port = 1, .gid_index = NONE, .ack_timeout = ACK_TIMEOUT, .timeout_s = 60 },
		.plan = { .seed = 1, .flip = NONE, .max_size = 8 << 20, .rounds = 1 },
		.tcp = NONE,
	};
	parse(argc, argv, &end.local, &end.plan);
	setlinebuf(stdout);

	struct plan theirs;
	meet(&end);
	exchange(&end, &end.plan, &theirs, sizeof(theirs));
	if (theirs.max_size > MAX_SIZE_LIMIT || theirs.transport < IBV_QPT_RC || theirs.transport > IBV_QPT_UD)
		fail(&end, "the other end is not qibemu-datacheck; try another --tcp-port");
	if (!end.local.server)
		end.plan = theirs;
	connect_queue(&end, arena_size(&end.plan));
	run_plan(&end);
	return EXIT_SUCCESS;
}
