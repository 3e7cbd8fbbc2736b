/* Fills a disk or a file with a pattern, or compares every byte with it. It bypasses the page cache, and keeps several
 * requests of random sizes and alignments in flight. It exits with 1 for a wrong byte or size, with 2 for a mistake
 * of its caller's, and with 3 if a request fails. */
#define _GNU_SOURCE
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

enum { THREADS = 4, PAGE = 4096, SECTOR = 512, MAX_PIECES = 3, MAX_PIECE_BITS = 20, GUARD = 0xa5 };
/* A piece starts anywhere in the second page, and has guard bytes on each side. */
enum { BUFFER = (1 << MAX_PIECE_BITS) + 3 * PAGE, GUARD_BYTES = 64 };

struct request {
	off_t offset;
	int count;
	struct iovec pieces[MAX_PIECES];
};

static const char *path;
static int file, block = 1;
static bool writes;
static uint64_t seed;
static off_t size, next;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Each word differs from every other of this seed, and from that of any other seed at its place. */
static const uint8_t *pattern(uint64_t *words, off_t offset, size_t length)
{
	for (size_t i = 0; i < length / 8 + 2; i++)
		words[i] = (offset / 8 + i + (seed << 40)) * 0x9e3779b97f4a7c15;
	return (uint8_t *)words + offset % 8;
}

/* Plans the next request, in these buffers. Small sizes are as likely as large ones. */
static bool plan(struct request *request, uint8_t *buffers[])
{
	int alignment = block < SECTOR ? block : SECTOR;

	pthread_mutex_lock(&lock);
	request->offset = next;
	request->count = 0;
	for (int wanted = random() % 2 ? 1 : MAX_PIECES; request->count < wanted && next < size; request->count++) {
		off_t length = (random() % (SECTOR << random() % (MAX_PIECE_BITS - 8)) / block + 1) * block;
		int start = PAGE + (random() % 2 ? 0 : random() % PAGE / alignment * alignment);

		length = length < size - next ? length : size - next;
		request->pieces[request->count] = (struct iovec){ buffers[request->count] + start, length };
		next += length;
	}
	pthread_mutex_unlock(&lock);
	return request->count;
}

/* Ends the program. Other threads that fail stop here, so that the message stays whole. */
#define fail(how, ...) (pthread_mutex_lock(&lock), how(__VA_ARGS__))

static void compare(const uint8_t *found, const uint8_t *wanted, size_t length, off_t offset)
{
	if (memcmp(found, wanted, length))
		for (size_t i = 0;; i++)
			if (found[i] != wanted[i])
				fail(errx, 1, "%s: the byte at offset %zu is %#x, not %#x", path, offset + i, found[i], wanted[i]);
	for (int i = 0; i < GUARD_BYTES; i++)
		if (found[-1 - i] != GUARD || found[length + i] != GUARD)
			fail(errx, 1, "%s: a read at offset %zu has changed a guard byte beside its buffer", path, offset);
}

static void carry_out(struct request *request, uint64_t *words)
{
	struct iovec *pieces = request->pieces, *end = pieces + request->count, *piece;
	off_t offset = request->offset;
	ssize_t moved;

	for (piece = pieces; piece < end; offset += piece++->iov_len)
		if (writes)
			memcpy(piece->iov_base, pattern(words, offset, piece->iov_len), piece->iov_len);
		else
			memset(piece->iov_base - GUARD_BYTES, GUARD, piece->iov_len + 2 * GUARD_BYTES);
	moved = (writes ? pwritev : preadv)(file, pieces, request->count, request->offset);
	if (moved < 0)
		fail(err, 3, "%s: cannot %s at offset %zu", path, writes ? "write" : "read", request->offset);
	if (moved != offset - request->offset)
		fail(errx, 1, "%s: the request at offset %zu moved only %zd bytes", path, request->offset, moved);
	for (piece = pieces, offset = request->offset; !writes && piece < end; offset += piece++->iov_len)
		compare(piece->iov_base, pattern(words, offset, piece->iov_len), piece->iov_len, offset);
}

static uint8_t *new_buffer(void)
{
	uint8_t *buffer = aligned_alloc(PAGE, BUFFER);

	if (!buffer)
		err(1, "cannot allocate a buffer");
	return buffer;
}

static void *work(void *unused)
{
	uint8_t *buffers[MAX_PIECES], *words = new_buffer();
	struct request request;

	for (int i = 0; i < MAX_PIECES; i++)
		buffers[i] = new_buffer();
	while (plan(&request, buffers))
		carry_out(&request, (uint64_t *)words);
	return unused;
}

static uint64_t number(const char *text, uint64_t most)
{
	char *end;
	uint64_t value = strtoull(text, &end, 10);

	if (!isdigit(*text) || *end || value > most)
		errx(2, "'%s' is not a number from 0 to %lu", text, most);
	return value;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];

	if (argc < 4 || argc > 5 || (strcmp(argv[1], "write") && strcmp(argv[1], "compare")))
		errx(2, "usage: %s write|compare DISK|FILE SEED [BYTES]", argv[0]);
	seed = number(argv[3], (1 << 24) - 1);
	writes = argv[1][0] == 'w';
	path = argv[2];
	srandom(2 * seed + writes);
	file = open(path, (writes ? O_WRONLY : O_RDONLY) | O_DIRECT);
	if (file < 0 || (size = lseek(file, 0, SEEK_END)) < 0)
		err(errno == ENOENT || errno == EISDIR ? 2 : 3, "cannot open %s", path);
	if (argc == 5 && size != number(argv[4], INT64_MAX))
		errx(1, "%s has %zu bytes, not %s", path, size, argv[4]);
	if (!size)
		errx(2, "%s is empty", path);
	/* A file has no blocks, and takes any length. */
	ioctl(file, BLKSSZGET, &block);
	for (int i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], NULL, work, NULL))
			errx(1, "cannot start a thread");
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	if (writes && fsync(file))
		err(3, "cannot flush %s", path);
	printf("%s: %zu bytes %s\n", path, size, writes ? "written" : "compared, all intact");
	return 0;
}
