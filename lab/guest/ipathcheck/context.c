/* Opens a user context and maps its parts. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ipathcheck.h"

enum { INTERFACE_VERSION = 1 << 16 | 13, SHARING_KEY = 0x7322 };

long read_number(const char *path)
{
	FILE *file = fopen(path, "r");
	long number;

	must(file && fscanf(file, "%li", &number) == 1);
	fclose(file);
	return number;
}

/* Returns what write() does. */
int command(int file, enum order order, uint64_t a, uint64_t b, uint64_t c, uint64_t d)
{
	uint64_t words[] = { order, a, b, c, d };

	return write(file, words, sizeof words);
}

/* Returns the open file, or -1 and the reason in errno. */
int take_context(const char *device, int shares)
{
	int file = open(device, O_RDWR), reason;

	must(file >= 0);
	if (command(file, TAKE_CONTEXT, INTERFACE_VERSION, 0, SHARING_KEY << 16 | shares, 0) > 0)
		return file;
	reason = errno;
	close(file);
	errno = reason;
	return -1;
}

void *map(const struct context *context, uint64_t address, size_t bytes, int protection)
{
	return mmap(NULL, bytes, protection, MAP_SHARED, context->file, address);
}

struct context start_context(int file)
{
	struct context made = { .file = file };
	const struct description *it = &made.it;

	must(command(file, START_CONTEXT, INTERFACE_VERSION, sizeof *it, 0, (uintptr_t)it) > 0);
	must((made.registers = map(&made, it->registers, PAGE, PROT_READ | PROT_WRITE)) != MAP_FAILED);
	must((made.send_buffers = map(&made, it->send_buffers, it->send_buffer_count * it->send_buffer_stride, PROT_WRITE)) != MAP_FAILED);
	must((made.availability = map(&made, it->availability, PAGE, PROT_READ)) != MAP_FAILED);
	must((made.queue = map(&made, it->queue, it->entries * it->entry_words * 4, PROT_READ)) != MAP_FAILED);
	must((made.eager = map(&made, it->eager, it->eager_bytes, PROT_READ)) != MAP_FAILED);
	must((made.events = map(&made, it->events, PAGE, PROT_READ)) != MAP_FAILED);
	return made;
}

int main(int argc, char **argv)
{
	static const struct check checks[] = {
		{ "contexts", check_contexts },
		{ "sharing", check_sharing },
		{ "pinning", check_pinning },
		{ "pio", check_pio },
		{ "sdma", check_sdma },
		{ "forgery", check_forgery },
		{ "lanes", check_lanes },
		{ "registers", check_registers },
		{ "diagnostic-packet", check_diagnostic_packet },
	};

	choose(checks, sizeof checks / sizeof *checks, argc, argv)->run();
	puts("all holds");
}
