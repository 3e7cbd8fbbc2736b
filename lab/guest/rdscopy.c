/* Copies a file to or from a server over RDS on InfiniBand. Pieces go in turn in messages and by RDMA. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/rds.h>

enum { PORT = 7322, MAX_MESSAGE = 60000, MAX_RDMA = 1000000, RDMA_TIMEOUT_MS = 10000 };

/* It starts each message. One that only comes with an RDMA operation has the number 0. */
struct header {
	uint32_t number, offset, length;
	bool is_put, by_rdma, has_failed;
};

static int rds;
static char *file;
static size_t size;
static struct sockaddr_in peer;

static struct sockaddr_in address_of(const char *text, int port)
{
	struct sockaddr_in address = { AF_INET, htons(port) };

	if (!inet_aton(text, &address.sin_addr))
		errx(2, "%s is no address", text);
	return address;
}

static void open_both(const char *path, struct sockaddr_in own)
{
	int transport = RDS_TRANS_IB, descriptor = open(path, O_RDWR);

	size = lseek(descriptor, 0, SEEK_END);
	file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
	if (file == MAP_FAILED)
		err(1, "cannot map %s", path);
	rds = socket(AF_RDS, SOCK_SEQPACKET, 0);
	if (setsockopt(rds, SOL_RDS, SO_RDS_TRANSPORT, &transport, sizeof transport) ||
	    bind(rds, (void *)&own, sizeof own))
		err(1, "cannot open an RDS socket on InfiniBand");
}

/* Sends the header, its piece of the file if that is wanted, and a control message if that has a type. */
static void send_message(struct header header, bool with_piece, int type, const void *control, size_t control_size)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct rds_rdma_args))];
	} room = { { CMSG_LEN(control_size), SOL_RDS, type } };
	struct iovec parts[] = { { &header, sizeof header }, { file + header.offset, header.length } };
	struct msghdr message = { &peer, sizeof peer, parts, 1 + with_piece, &room, type ? CMSG_SPACE(control_size) : 0 };

	if (type)
		memcpy(CMSG_DATA(&room.header), control, control_size);
	/* Memory can be registered only while there is a connection. */
	while (sendmsg(rds, &message, 0) < 0) {
		if (errno != EAGAIN)
			err(1, "cannot send");
		usleep(10000);
	}
}

/* Receives a message, and puts its piece in the file. Keeps the control message of this type, if there is one. */
static struct header receive(int type, void *control, size_t control_size)
{
	static char piece[MAX_MESSAGE];
	struct cmsghdr room[8];
	struct header header = { 0 };
	struct sockaddr_in sender = { 0 };
	struct iovec parts[] = { { &header, sizeof header }, { piece, sizeof piece } };
	struct msghdr message = { &sender, sizeof sender, parts, 2, room, sizeof room };
	ssize_t length = recvmsg(rds, &message, 0);

	if (length < 0)
		err(1, "cannot receive");
	if (header.offset > size || header.length > size - header.offset ||
	    (length > (ssize_t)sizeof header && length != sizeof header + header.length))
		errx(1, "a message of %zd bytes names %u at offset %u", length, header.length, header.offset);
	if (length)
		peer = sender;
	if (length > (ssize_t)sizeof header)
		memcpy(file + header.offset, piece, header.length);
	for (struct cmsghdr *each = CMSG_FIRSTHDR(&message); each; each = CMSG_NXTHDR(&message, each))
		if (each->cmsg_level == SOL_RDS && each->cmsg_type == type)
			memcpy(control, CMSG_DATA(each), control_size);
	return header;
}

/* RDS resends messages when a connection breaks, and not RDMA. A client that gives up meanwhile sends its `next` request. */
static bool move_by_rdma(struct header request, rds_rdma_cookie_t cookie, struct header *next)
{
	struct rds_iovec local = { (uintptr_t)file + request.offset, request.length };
	struct rds_rdma_notify result = { 0 };
	struct rds_rdma_args operation = {
		.cookie = cookie,
		.remote_vec.bytes = request.length,
		.local_vec_addr = (uintptr_t)&local,
		.nr_local = 1,
		.flags = RDS_RDMA_NOTIFY_ME | (request.is_put ? RDS_RDMA_FENCE : RDS_RDMA_READWRITE),
		.user_token = 1,
	};

	send_message((struct header){ 0 }, false, RDS_CMSG_RDMA_ARGS, &operation, sizeof operation);
	while (!result.user_token) {
		struct header arrived = receive(RDS_CMSG_RDMA_STATUS, &result, sizeof result);

		if (arrived.number)
			*next = arrived;
	}
	return result.status == RDS_RDMA_SUCCESS;
}

static void serve(void)
{
	fputs("ready\n", stderr);
	for (struct header next = { 0 };;) {
		rds_rdma_cookie_t cookie = 0;
		struct header request = next.number ? next : receive(RDS_CMSG_RDMA_DEST, &cookie, sizeof cookie);

		next.number = 0;
		request.has_failed = request.by_rdma && !move_by_rdma(request, cookie, &next);
		send_message(request, !request.by_rdma && !request.is_put, 0, NULL, 0);
	}
}

/* RDS does not connect again while a program has memory registered, so RDMA is given up after a while. */
static bool await_reply(struct header request)
{
	struct header reply = { 0 };

	while (reply.number != request.number) {
		if (!poll(&(struct pollfd){ rds, POLLIN }, 1, request.by_rdma ? RDMA_TIMEOUT_MS : -1))
			return false;
		reply = receive(0, NULL, 0);
	}
	return !reply.has_failed;
}

static bool copy_piece(struct header request)
{
	struct rds_free_mr_args region = { .flags = RDS_RDMA_INVALIDATE };
	struct rds_get_mr_args mapping = { { (uintptr_t)file + request.offset, request.length }, (uintptr_t)&region.cookie };
	bool is_copied;

	send_message(request, request.is_put && !request.by_rdma, request.by_rdma ? RDS_CMSG_RDMA_MAP : 0, &mapping,
		     sizeof mapping);
	is_copied = await_reply(request);
	/* A request that waits to be sent again holds the region too. */
	if (!is_copied && setsockopt(rds, SOL_RDS, RDS_CANCEL_SENT_TO, &peer, sizeof peer))
		err(1, "cannot cancel a request");
	if (request.by_rdma && setsockopt(rds, SOL_RDS, RDS_FREE_MR, &region, sizeof region))
		err(1, "cannot free a region");
	return is_copied;
}

/* After RDMA has failed comes a message, whose reply shows that the server is done with the old key. */
static void copy(bool is_put)
{
	bool rdma_works = false;

	for (struct header piece = { .is_put = is_put }; piece.offset < size;) {
		piece.by_rdma = ++piece.number % 2;
		piece.length = 1 + random() % ((piece.by_rdma ? MAX_RDMA : MAX_MESSAGE) >> random() % 4);
		if (piece.length > size - piece.offset)
			piece.length = size - piece.offset;
		if (copy_piece(piece)) {
			piece.offset += piece.length;
			rdma_works |= piece.by_rdma;
		}
	}
	if (!rdma_works)
		errx(1, "every RDMA operation has failed");
}

int main(int argc, char **argv)
{
	if (argc == 4 && !strcmp(argv[1], "serve")) {
		open_both(argv[2], address_of(argv[3], PORT));
		serve();
	} else if (argc == 5 && (!strcmp(argv[1], "put") || !strcmp(argv[1], "get"))) {
		open_both(argv[2], address_of(argv[3], 0));
		peer = address_of(argv[4], PORT);
		copy(argv[1][0] == 'p');
	} else {
		errx(2, "usage: %s serve FILE OWN_ADDRESS, or put|get FILE OWN_ADDRESS SERVER", argv[0]);
	}
	return 0;
}
