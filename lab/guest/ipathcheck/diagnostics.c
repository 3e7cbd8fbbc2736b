/* The devices through which diagnostics reach any register, and send any packet. */
#include <fcntl.h>
#include <unistd.h>

#include "ipathcheck.h"

enum { REVISION = 0, PORT_SEND_CONTROL = 0x11c0, HEARTBEAT_GUID = 0x1588, PAST_THE_BAR = 4 << 20 };
enum { SENDING_IS_ON = 1 << 3 };

/* The driver serves a program only once it has read and written the first word. */
static int open_registers(void)
{
	int file = open("/dev/ipath_diag0", O_RDWR);
	uint64_t word;

	must(file >= 0);
	must_fail(pread(file, &word, 8, HEARTBEAT_GUID), EINVAL);
	must(pread(file, &word, 8, REVISION) == 8 && pwrite(file, &word, 8, REVISION) == 8);
	return file;
}

uint64_t read_register(uint32_t offset)
{
	int file = open_registers();
	uint64_t word;

	must(pread(file, &word, 8, offset) == 8);
	close(file);
	return word;
}

void check_registers(void)
{
	int file = open_registers();
	uint64_t guid = read_register(HEARTBEAT_GUID), other = ~guid, control = read_register(PORT_SEND_CONTROL);
	uint32_t half;

	must_equal(read_register(REVISION) & 0xff, read_number(DEVICE "hw_rev"));
	must_fail(pread(file, &half, 2, REVISION), EINVAL);
	must_fail(pread(file, &half, 4, PAST_THE_BAR), EINVAL);

	must(pwrite(file, &other, 8, HEARTBEAT_GUID) == 8 && pread(file, &half, 4, HEARTBEAT_GUID + 4) == 4);
	must_equal(half, other >> 32);
	must(pwrite(file, &guid, 4, HEARTBEAT_GUID) == 4);
	must_equal(read_register(HEARTBEAT_GUID), guid ^ 0xffffffff00000000);
	must(pwrite(file, &guid, 8, HEARTBEAT_GUID) == 8);

	/* The driver keeps a copy of this register, and takes accesses to it aside. */
	must(control & SENDING_IS_ON);
	must(pwrite(file, &control, 8, PORT_SEND_CONTROL) == 8);
	must_equal(read_register(PORT_SEND_CONTROL), control);
}

void check_diagnostic_packet(void)
{
	struct context context = start_context(take_context("/dev/ipath", 0));
	struct {
		struct headers headers;
		uint8_t payload[100];
	} image = { .headers = headers_for(&context, 100) };
	struct {
		uint16_t version, unit, port, bytes;
		uint64_t packet, control;
	} request = { 3, 0, 3, sizeof image - 8, (uintptr_t)&image.headers.lanes, 0 };
	int file = open("/dev/ipath_diagpkt", O_WRONLY);

	memcpy(image.payload, pattern(), sizeof image.payload);
	must_fail(write(file, &request, sizeof request), EINVAL);
	request.port = 1;
	must_equal(write(file, &request, sizeof request), sizeof request);
	expect(&context, image.payload, sizeof image.payload);
}
