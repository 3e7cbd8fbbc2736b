/* Messages whose every byte is known to both ends, and that lie between guard bytes. */
#ifndef MESSAGE_H
#define MESSAGE_H

#include <err.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 64, GUARD = 0xa5 };

/* Room for a message of so many bytes, which may start up to a page late. */
static uint8_t *new_buffer(size_t bytes)
{
	uint8_t *buffer = valloc(GUARD_BYTES + 4096 + bytes + sizeof(uint64_t) + GUARD_BYTES);

	if (!buffer)
		err(1, "no memory for %zu bytes", bytes);
	return buffer + GUARD_BYTES;
}

/* Fills whole words, so it needs up to 7 bytes more. */
static void compose(uint8_t *message, size_t bytes, uint64_t seed)
{
	uint64_t word = seed;

	for (size_t at = 0; at < bytes; at += sizeof word) {
		word = word * 6364136223846793005 + 1442695040888963407;
		memcpy(message + at, &(uint64_t){ word ^ word >> 29 }, sizeof word);
	}
}

static void expect_message(uint8_t *place, size_t bytes)
{
	memset(place - GUARD_BYTES, GUARD, GUARD_BYTES + bytes + GUARD_BYTES);
}

/* `scratch` comes from new_buffer. */
static void verify(const uint8_t *place, size_t bytes, uint64_t seed, uint8_t *scratch)
{
	const uint8_t *found = place - GUARD_BYTES, *wanted = scratch - GUARD_BYTES;

	compose(scratch, bytes, seed);
	memset(scratch - GUARD_BYTES, GUARD, GUARD_BYTES);
	memset(scratch + bytes, GUARD, GUARD_BYTES);
	if (!memcmp(found, wanted, GUARD_BYTES + bytes + GUARD_BYTES))
		return;
	while (*found == *wanted)
		found++, wanted++;
	errx(1, "in a message of %zu bytes, the byte at offset %td is %#x, not %#x", bytes, found - place, *found, *wanted);
}

#endif
