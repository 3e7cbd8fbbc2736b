/* Lesson 3: bit-bang I2C, and read the GUID. */
#include "kit.h"

enum { SCL = 1 << 0, SDA = 1 << 1 };
enum { EEPROM = 0x51, GUID_OFFSET = 3 };

/* Open drain: a line is pulled low by driving its pin, whose bit in GPIOOut is 0, and rises when it is let go. */
static void set_line(int line, bool high)
{
	uint64_t control = read_reg(EXTCtrl), driven = PUT(EXTCtrl_GPIOOe, line);

	write_reg(EXTCtrl, high ? control & ~driven : control | driven);
}

static bool line_is_high(int line)
{
	return GET(EXTStatus_GPIOIn, read_reg(EXTStatus)) & line;
}

static void start(void)
{
	/* YOURS: SDA falls while SCL is high. SCL may be low now, and must be low afterwards. */
	set_line(SDA, 1);
	set_line(SCL, 1);
	set_line(SDA, 0);
	set_line(SCL, 0);
	/* END */
}

static void stop(void)
{
	/* YOURS: SDA rises while SCL is high. */
	set_line(SDA, 0);
	set_line(SCL, 1);
	set_line(SDA, 1);
	/* END */
}

/* One clock. To receive a bit, offer a 1: the other side can still pull the line low. */
static bool exchange_bit(bool offered)
{
	bool seen = 1;

	/* YOURS: set SDA, raise SCL, look at SDA, and lower SCL. */
	set_line(SDA, offered);
	set_line(SCL, 1);
	seen = line_is_high(SDA);
	set_line(SCL, 0);
	/* END */
	return seen;
}

static void send_byte(uint8_t byte)
{
	for (int bit = 7; bit >= 0; bit--)
		exchange_bit(byte >> bit & 1);
	if (exchange_bit(1))
		errx(1, "nobody acknowledged the byte %#x", byte);
}

static uint8_t receive_byte(bool is_last)
{
	uint8_t byte = 0;

	for (int bit = 7; bit >= 0; bit--)
		byte |= exchange_bit(1) << bit;
	exchange_bit(is_last);
	return byte;
}

uint64_t read_guid(void)
{
	uint64_t guid = 0;

	/* YOURS: tell the EEPROM the offset, start again, and read eight bytes. */
	start();
	send_byte(EEPROM << 1);
	send_byte(GUID_OFFSET);
	start();
	send_byte(EEPROM << 1 | 1);
	for (int i = 0; i < 8; i++)
		guid = guid << 8 | receive_byte(i == 7);
	stop();
	/* END */
	return guid;
}

void lesson_3(void)
{
	uint64_t guid;

	map_chip();
	guid = read_guid();
	printf("The GUID is 0x%016lx\n", guid);
	report(guid);
}
