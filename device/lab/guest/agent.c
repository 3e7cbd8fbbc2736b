/* Runs the host's commands, many at once, over one virtio serial port. src/channel.rs is the other end. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum kind {
	INPUT = 1, /* more standard input for the next RUN */
	RUN,       /* the words of a command, each ended by a NUL */
	KILL,      /* a signal number */
	READY = 16,
	STDOUT,
	STDERR,
	EXIT, /* an exit code, after the last output */
};

enum { MAX_PAYLOAD = 1 << 20, MAX_JOBS = 256, CHUNK = 16 << 10, CANNOT_RUN = 126, NOT_FOUND = 127 };

struct header {
	uint32_t kind, job, length;
};

/* A slot stays in use after its command has ended, while a daemon that it started holds a pipe. */
struct job {
	uint32_t id;
	pid_t pid;   /* 0 once it has ended */
	int pipe[2]; /* standard output and error; -1 once closed */
};

static struct job jobs[MAX_JOBS];
static int port, next_input;

static void write_all(int fd, const char *bytes, size_t length)
{
	for (ssize_t done; length; bytes += done, length -= done)
		if ((done = write(fd, bytes, length)) < 0)
			err(1, "write");
}

static void receive(void *into, size_t length)
{
	for (ssize_t done; length; into = (char *)into + done, length -= done)
		if ((done = read(port, into, length)) <= 0)
			errx(1, "the host has gone");
}

static void send(enum kind kind, uint32_t job, const void *payload, uint32_t length)
{
	static struct {
		struct header header;
		char payload[CHUNK];
	} frame;

	frame.header = (struct header){ kind, job, length };
	memcpy(frame.payload, payload, length);
	write_all(port, (char *)&frame, sizeof frame.header + length);
}

static void send_exit(uint32_t job, int32_t code)
{
	send(EXIT, job, &code, sizeof code);
}

static void refuse(uint32_t job, const char *reason)
{
	char text[200];

	send(STDERR, job, text, snprintf(text, sizeof text, "qibemu-agent: cannot start the command: %s\n", reason));
	send_exit(job, CANNOT_RUN);
}

static _Noreturn void become(char *words, size_t length, int out, int errors)
{
	char **argv = calloc(length + 1, sizeof *argv), **next = argv;
	sigset_t none;

	for (char *word = words; word < words + length; word += strlen(word) + 1)
		*next++ = word;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setsid();
	lseek(next_input, 0, SEEK_SET);
	dup2(next_input, STDIN_FILENO);
	dup2(out, STDOUT_FILENO);
	dup2(errors, STDERR_FILENO);
	execvp(argv[0], argv);
	err(errno == ENOENT ? NOT_FOUND : CANNOT_RUN, "%s", argv[0]);
}

static void run(uint32_t id, char *words, size_t length)
{
	struct job *job = jobs;
	int out[2] = { -1, -1 }, errors[2] = { -1, -1 };
	pid_t pid;

	while (job < jobs + MAX_JOBS && (job->pid || job->pipe[0] >= 0 || job->pipe[1] >= 0))
		job++;
	if (job == jobs + MAX_JOBS) {
		refuse(id, "too many are running");
	} else if (pipe2(out, O_CLOEXEC) || pipe2(errors, O_CLOEXEC) || (pid = fork()) < 0) {
		refuse(id, strerror(errno));
		close(out[0]);
		close(errors[0]);
	} else if (pid) {
		*job = (struct job){ id, pid, { out[0], errors[0] } };
	} else {
		become(words, length, out[1], errors[1]);
	}
	close(out[1]);
	close(errors[1]);
	close(next_input);
	next_input = memfd_create("input", MFD_CLOEXEC);
}

static void signal_job(uint32_t id, int number)
{
	for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
		/* A job that has only just been forked has no group yet. */
		if (job->pid && job->id == id && kill(-job->pid, number))
			kill(job->pid, number);
}

static void serve_request(void)
{
	static char payload[MAX_PAYLOAD];
	struct header header;
	int32_t number;

	receive(&header, sizeof header);
	if (header.length > MAX_PAYLOAD)
		errx(1, "a frame is too long");
	receive(payload, header.length);
	switch (header.kind) {
	case INPUT:
		write_all(next_input, payload, header.length);
		break;
	case RUN:
		run(header.job, payload, header.length);
		break;
	case KILL:
		memcpy(&number, payload, sizeof number);
		signal_job(header.job, number);
		break;
	default:
		errx(1, "unknown frame %u", header.kind);
	}
}

/* Passes on one chunk from a pipe that is ready, and returns its size. */
static ssize_t forward(struct job *job, int stream)
{
	char chunk[CHUNK];
	ssize_t length = read(job->pipe[stream], chunk, sizeof chunk);

	if (length <= 0) {
		close(job->pipe[stream]);
		job->pipe[stream] = -1;
	} else if (job->pid) {
		send(STDOUT + stream, job->id, chunk, length);
	}
	return length;
}

static void finish(struct job *job, int status)
{
	/* Only what is there now: a daemon could keep the pipe full for ever. */
	for (int stream = 0; stream < 2; stream++) {
		int left = 0;

		ioctl(job->pipe[stream], FIONREAD, &left);
		while (left > 0 && job->pipe[stream] >= 0)
			left -= forward(job, stream);
	}
	send_exit(job->id, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	job->pid = 0;
}

/* As the first process we inherit orphans too. */
static void reap(int signals)
{
	struct signalfd_siginfo info;
	int status;

	if (read(signals, &info, sizeof info) < 0)
		err(1, "signalfd");
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
			if (job->pid == pid)
				finish(job, status);
}

/* The port appears a moment after its driver has loaded. */
static int open_port(void)
{
	glob_t found;

	for (int tries = 0; tries < 3000; tries++, usleep(10000)) {
		int fd = glob("/dev/vport*p1", 0, NULL, &found) ? -1 : open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);

		if (fd >= 0)
			return fd;
	}
	errx(1, "no virtio serial port; the kernel needs CONFIG_VIRTIO_CONSOLE");
}

int main(void)
{
	enum { PIPES = 2 * MAX_JOBS, SIGNALS = PIPES, PORT, WATCHED };
	static struct pollfd watched[WATCHED];
	sigset_t children;

	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	port = open_port();
	next_input = memfd_create("input", MFD_CLOEXEC);
	watched[SIGNALS] = (struct pollfd){ .fd = signalfd(-1, &children, SFD_CLOEXEC), .events = POLLIN };
	watched[PORT] = (struct pollfd){ .fd = port, .events = POLLIN };
	for (int i = 0; i < PIPES; i++)
		jobs[i / 2].pipe[i % 2] = -1;
	send(READY, 0, "", 0);

	for (;;) {
		for (int i = 0; i < PIPES; i++)
			watched[i] = (struct pollfd){ .fd = jobs[i / 2].pipe[i % 2], .events = POLLIN };
		if (poll(watched, WATCHED, -1) < 0)
			continue;
		for (int i = 0; i < PIPES; i++)
			if (watched[i].revents)
				forward(&jobs[i / 2], i % 2);
		if (watched[SIGNALS].revents)
			reap(watched[SIGNALS].fd);
		if (watched[PORT].revents)
			serve_request();
	}
}
