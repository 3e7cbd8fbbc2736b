/* Runs a command on another node, by way of the host, so it works whatever state the subnet is in. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <termios.h>
#include <unistd.h>

#include "frames.h"

/* As ssh does. */
enum { FAILED = 255 };

static const char USAGE[] = "Usage: on NODE [COMMAND [ARGUMENT ...]]\n"
			    "Runs COMMAND on NODE, in this folder and with its arguments intact, or else a shell.\n";

static int host, acceptance[2];
static struct termios cooked;

static void tell(enum kind kind, const void *payload, uint32_t length)
{
	struct header header = { kind, 0, length };
	static FILE *line;

	line = line ?: fdopen(host, "w");
	fwrite(&header, sizeof header, 1, line);
	fwrite(payload, 1, length, line);
	fflush(line);
}

static void ask(enum mode mode, char **words)
{
	char *request;
	size_t length;
	FILE *text = open_memstream(&request, &length);

	fprintf(text, "%c%s%c", mode, get_current_dir_name() ?: "/", 0);
	while (*words)
		fprintf(text, "%s%c", *words++, 0);
	fclose(text);
	if (length > MAX_PAYLOAD / 2)
		errx(FAILED, "the command is longer than %d bytes", MAX_PAYLOAD / 2);
	tell(OPEN, request, length);
}

static void tell_size(void)
{
	struct winsize size;

	if (!ioctl(STDIN_FILENO, TIOCGWINSZ, &size))
		tell(RESIZE, (uint16_t[]){ size.ws_row, size.ws_col }, 2 * sizeof(uint16_t));
}

static void interrupt_read(int number)
{
	(void)number;
}

/* Looks at the next byte of input and leaves it there. It fails for a terminal or a device. */
static ssize_t peek(char *byte)
{
	ssize_t length;
	int copy[2];

	if (!pipe(copy) && (length = tee(STDIN_FILENO, copy[1], 1, 0)) >= 0)
		return length ? read(copy[0], byte, 1) : 0;
	if ((length = recv(STDIN_FILENO, byte, 1, MSG_PEEK)) >= 0)
		return length;
	return pread(STDIN_FILENO, byte, 1, lseek(STDIN_FILENO, 0, SEEK_CUR));
}

/* Input that the command never reads stays for whoever reads next, such as a script's shell or `while read`. */
static void await_demand(void)
{
	char byte;

	if (peek(&byte) != 1)
		return;
	tell(OFFER, &byte, 1);
	if (read(acceptance[0], &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) < 0)
		_exit(0);
}

/* A process of its own, so that input which nobody takes cannot hold up the output. */
static _Noreturn void pass_input(void)
{
	char chunk[CHUNK];
	ssize_t length;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	close(acceptance[1]);
	await_demand();
	/* In the background, reading the terminal then fails, where it would have stopped us. */
	signal(SIGTTIN, SIG_IGN);
	sigaction(SIGWINCH, &(struct sigaction){ .sa_handler = interrupt_read }, NULL);
	do {
		tell_size();
		while ((length = read(STDIN_FILENO, chunk, sizeof chunk)) > 0)
			tell(FEED, chunk, length);
	} while (length < 0 && errno == EINTR);
	tell(FEED, "", 0);
	_exit(0);
}

static int pass_output(void)
{
	static _Alignas(int32_t) char payload[MAX_PAYLOAD];
	FILE *line = fdopen(host, "r");
	struct header header;

	while (fread(&header, sizeof header, 1, line) && header.length <= MAX_PAYLOAD &&
	       fread(payload, 1, header.length, line) == header.length) {
		FILE *out = header.kind == STDOUT ? stdout : stderr;

		if (header.kind == EXIT)
			return *(int32_t *)payload;
		if (header.kind == ACCEPTED && write(acceptance[1], "", 1) < 0)
			err(FAILED, "write");
		fwrite(payload, 1, header.length, out);
		fflush(out);
	}
	errx(FAILED, "the host has hung up");
}

static void restore_terminal(void)
{
	tcsetattr(STDIN_FILENO, TCSADRAIN, &cooked);
}

int main(int argc, char **argv)
{
	struct sockaddr_un address = { AF_UNIX, CALLS };
	bool interactive = argc == 2 && !tcgetattr(STDIN_FILENO, &cooked);
	struct termios raw = cooked;

	if (argc < 2 || argv[1][0] == '-') {
		fputs(USAGE, stderr);
		return FAILED;
	}
	host = socket(AF_UNIX, SOCK_STREAM, 0);
	if (connect(host, (struct sockaddr *)&address, sizeof address))
		err(FAILED, "%s", CALLS);
	ask(interactive ? TERMINAL : PIPES, argv + 1);
	if (interactive) {
		cfmakeraw(&raw);
		tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
		atexit(restore_terminal);
	}
	if (pipe(acceptance))
		err(FAILED, "pipe");
	if (!fork())
		pass_input();
	return pass_output();
}
