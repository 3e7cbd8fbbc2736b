/* Runs the host's commands, many at once, over one virtio serial port. src/guest/channel.rs is the other end. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/ttydefaults.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "frames.h"
#include "kernel_log.h"

enum { MAX_JOBS = 256, WINDOW = 256 << 10, ONE_SLOT = 4 << 10, USUAL_PIPE = 64 << 10 };

/* A slot stays in use after its command has ended, while a daemon that it started holds a pipe. */
struct job {
	uint32_t id;
	enum { ENDED, RUNNING, LISTENING, CONNECTED } state;
	pid_t pid;
	int pipe[2]; /* standard output and error; -1 once closed */
	/* A stream gets its input bit by bit, and is held up while the host is. */
	bool is_stream;
	int input;
	char *unfed;
	size_t unfed_length, untaken;
	bool is_offering;
	/* Its owner on the host is gone, so its output is discarded. */
	bool is_abandoned;
};

/* The slots from `jobs_end` on are free. Visiting all of them on each turn would be slow under TCG. */
static struct job jobs[MAX_JOBS], *jobs_end = jobs;
static int port, next_input, calls;
/* The user's own root, where streams run. Other jobs are the lab's, and stay with its tools. */
static int own_root = -1;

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

static void tell(enum kind kind, uint32_t job, const void *payload, uint32_t length)
{
	static struct {
		struct header header;
		char payload[CHUNK];
	} frame;

	frame.header = (struct header){ kind, job, length };
	memcpy(frame.payload, payload, length);
	write_all(port, (char *)&frame, sizeof frame.header + length);
}

static void close_once(int *fd)
{
	close(*fd);
	*fd = -1;
}

static bool is_free(const struct job *job)
{
	return !job->state && job->pipe[0] < 0 && job->pipe[1] < 0;
}

static void drop_input(struct job *job)
{
	close_once(&job->input);
	free(job->unfed);
	job->unfed = NULL;
	job->unfed_length = 0;
	job->is_offering = false;
}

static void end(struct job *job, int32_t code)
{
	tell(EXIT, job->id, &code, sizeof code);
	drop_input(job);
	job->state = ENDED;
}

static void refuse(uint32_t id, const char *reason)
{
	char text[200];

	tell(STDERR, id, text, snprintf(text, sizeof text, "qibemu-agent: cannot start the command: %s\n", reason));
	end(&(struct job){ .id = id, .input = -1 }, CANNOT_RUN);
}

static void unblock_signals(void)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Returns the words that follow the folder and the variables. */
static char **enter_surroundings(char **word)
{
	if (own_root >= 0 && (fchdir(own_root) || chroot(".")))
		err(CANNOT_RUN, "chroot");
	/* The folder of a caller on another node need not exist here. */
	if (chdir(*word++))
		errno = 0;
	for (; **word; word++)
		putenv(*word);
	return word + 1;
}

static _Noreturn void become(enum mode mode, char *words, size_t length, const int standard[3])
{
	char **argv = calloc(length + 1, sizeof *argv), **next = argv;

	for (char *word = words; word < words + length; word += strlen(word) + 1)
		*next++ = word;
	unblock_signals();
	setsid();
	for (int fd = 0; fd < 3; fd++)
		dup2(standard[fd], fd);
	if (mode == TERMINAL)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	if (mode)
		argv = enter_surroundings(argv);
	execvp(argv[0], argv);
	err(errno == ENOENT ? NOT_FOUND : CANNOT_RUN, "%s", argv[0]);
}

/* Makes the three standard files of a command, and our ends of them. A mode of 0 is that of RUN. */
static bool make_files(enum mode mode, int ours[3], int theirs[3])
{
	if (mode == TERMINAL && openpty(&ours[0], &theirs[0], NULL, NULL, NULL))
		return false;
	if (mode == TERMINAL) {
		ours[1] = dup(ours[0]);
		theirs[1] = dup(theirs[0]);
		theirs[2] = dup(theirs[0]);
	}
	for (int fd = !mode, ends[2]; mode != TERMINAL && fd < 3; fd++) {
		if (pipe(ends))
			return false;
		ours[fd] = ends[!fd];
		theirs[fd] = ends[!!fd];
	}
	if (!mode) {
		lseek(next_input, 0, SEEK_SET);
		theirs[0] = next_input;
		next_input = memfd_create("input", MFD_CLOEXEC);
	}
	for (int fd = 0; fd < 3; fd++) {
		fcntl(ours[fd], F_SETFL, O_NONBLOCK);
		fcntl(ours[fd], F_SETFD, FD_CLOEXEC);
		fcntl(theirs[fd], F_SETFD, FD_CLOEXEC);
	}
	return true;
}

static void run(uint32_t id, enum mode mode, char *words, size_t length)
{
	struct job *job = jobs;
	int ours[3] = { -1, -1, -1 }, theirs[3] = { -1, -1, -1 };
	pid_t pid;

	while (job < jobs_end && !is_free(job))
		job++;
	if (job == jobs_end && job < jobs + MAX_JOBS)
		*jobs_end++ = (struct job){ .pipe = { -1, -1 }, .input = -1 };
	if (job == jobs + MAX_JOBS) {
		refuse(id, "too many are running");
	} else if (mode == CALLER) {
		*job = (struct job){ id, LISTENING, 0, { -1, -1 }, .is_stream = true, .input = -1 };
	} else if (!make_files(mode, ours, theirs) || (pid = fork()) < 0) {
		refuse(id, strerror(errno));
		for (int fd = 0; fd < 3; fd++)
			close(ours[fd]);
	} else if (pid) {
		*job = (struct job){ id, RUNNING, pid, { ours[1], ours[2] }, .is_stream = mode, .input = ours[0] };
	} else {
		become(mode, words, length, theirs);
	}
	for (int fd = 0; fd < 3; fd++)
		close(theirs[fd]);
}

static void signal_job(struct job *job, int number)
{
	if (job->state != RUNNING) {
		close_once(&job->pipe[0]);
		end(job, 128 + number);
	} else if (kill(-job->pid, number)) {
		/* A job that has only just been forked has no group yet. */
		kill(job->pid, number);
	}
}

/* Writes what fits of the input that waits. What nobody reads any more is thrown away. */
static void feed(struct job *job)
{
	ssize_t done = write(job->input, job->unfed, job->unfed_length);

	if (done < 0)
		done = errno == EAGAIN ? 0 : job->unfed_length;
	memmove(job->unfed, job->unfed + done, job->unfed_length -= done);
	if (!job->unfed_length)
		tell(FED, job->id, "", 0);
}

/* A pipe with one slot has room again just when its byte has been read. */
static void offer(struct job *job, const void *byte)
{
	fcntl(job->input, F_SETPIPE_SZ, ONE_SLOT);
	job->is_offering = write(job->input, byte, 1) == 1;
}

static void settle_offer(struct job *job)
{
	int unread = 0;

	job->is_offering = false;
	ioctl(job->input, FIONREAD, &unread);
	fcntl(job->input, F_SETPIPE_SZ, USUAL_PIPE);
	if (!unread)
		tell(ACCEPTED, job->id, "", 0);
}

static void act_on(struct job *job, enum kind kind, const void *payload, size_t length)
{
	const uint16_t *size = payload;

	if (kind == KILL) {
		signal_job(job, *(const int32_t *)payload);
	} else if (kind == TAKEN) {
		job->untaken -= *(const uint32_t *)payload;
	} else if (kind == CLOSE) {
		close_once(&job->pipe[!!*(const char *)payload]);
	} else if (kind == OFFER) {
		offer(job, payload);
	} else if (kind == RESIZE) {
		ioctl(job->pipe[0], TIOCSWINSZ, &(struct winsize){ .ws_row = size[0], .ws_col = size[1] });
	} else if (!length) {
		close_once(&job->input);
	} else {
		job->unfed = memcpy(realloc(job->unfed, length), payload, length);
		job->unfed_length = length;
		feed(job);
	}
}

static void abandon(struct job *job)
{
	if (job->state != RUNNING) {
		signal_job(job, SIGKILL);
		return;
	}
	/* Closing a terminal would hang its command up. */
	if (isatty(job->input) && write(job->input, &(char){ CEOF }, 1) < 0)
		errno = 0;
	drop_input(job);
	job->untaken = 0;
	job->is_abandoned = true;
}

static void abandon_all_but(const uint32_t *owned, size_t count)
{
	for (struct job *job = jobs; job < jobs_end; job++) {
		size_t i = 0;

		while (i < count && owned[i] != job->id)
			i++;
		if (job->state && i == count)
			abandon(job);
	}
}

/* The guest may be saved during this wait, so the frame that ends it may come from another host process. */
static void hold(uint32_t id)
{
	struct header header;

	drain_log();
	tell(EXIT, id, &(int32_t){ 0 }, sizeof(int32_t));
	receive(&header, sizeof header);
	if (header.kind != RELEASE || header.length)
		errx(1, "frame %u came during a hold", header.kind);
}

/* A remount with no new option makes Linux forget each name, and so each file, that no process has in use. */
static void remount(uint32_t id, const char *paths, size_t length)
{
	for (const char *path = paths; path < paths + length; path += strlen(path) + 1) {
		int mounted = fspick(own_root >= 0 ? own_root : AT_FDCWD, path, FSPICK_CLOEXEC);

		/* A command may have unmounted it. */
		fsconfig(mounted, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
		close(mounted);
	}
	/* Every process descends from the first. */
	int32_t has_processes = own_root >= 0 || !waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT);

	tell(EXIT, id, &has_processes, sizeof has_processes);
}

/* The first process becomes the init of the user's root, and a child carries on as the agent. */
static void hand_over(const char *root)
{
	if ((own_root = open(root, O_PATH | O_CLOEXEC)) < 0)
		err(1, "%s", root);
	if (!fork())
		return;
	unblock_signals();
	if (fchdir(own_root) || mount(".", "/", NULL, MS_MOVE, NULL) || chroot("."))
		err(1, "cannot enter %s", root);
	execl("/sbin/init", "/sbin/init", NULL);
	err(1, "/sbin/init");
}

static void serve_request(void)
{
	static _Alignas(uint32_t) char payload[MAX_PAYLOAD];
	struct header header;

	receive(&header, sizeof header);
	if (header.length > MAX_PAYLOAD)
		errx(1, "a frame is too long");
	receive(payload, header.length);
	switch (header.kind) {
	case INPUT:
		write_all(next_input, payload, header.length);
		break;
	case RUN:
		run(header.job, 0, payload, header.length);
		break;
	case OPEN:
		run(header.job, payload[0], payload + 1, header.length - 1);
		break;
	case HAND_OVER:
		hand_over(payload);
		break;
	case EXAMINE:
		examine(header.job, payload[0]);
		break;
	case REMOUNT:
		remount(header.job, payload, header.length);
		break;
	case HOLD:
		hold(header.job);
		break;
	case RELEASE:
		/* The hold was that of an earlier boot. */
		break;
	case ABANDON:
		abandon_all_but((const uint32_t *)payload, header.length / sizeof(uint32_t));
		break;
	case CLOSE:
	case OFFER:
	case KILL:
	case FEED:
	case TAKEN:
	case RESIZE:
		for (struct job *job = jobs; job < jobs_end; job++)
			if (job->state && job->id == header.job)
				act_on(job, header.kind, payload, header.length);
		break;
	default:
		errx(1, "unknown frame %u", header.kind);
	}
}

/* Passes on one chunk from a pipe, and says whether there was one. */
static bool forward(struct job *job, int stream)
{
	char chunk[CHUNK];
	ssize_t length = read(job->pipe[stream], chunk, sizeof chunk);

	if (length > 0 && job->state && !job->is_abandoned) {
		tell(STDOUT + stream, job->id, chunk, length);
		job->untaken += job->is_stream ? length : 0;
	} else if (!length || (length < 0 && errno != EAGAIN)) {
		close_once(&job->pipe[stream]);
		if (job->state == CONNECTED)
			end(job, 0);
	}
	return length > 0;
}

static void finish(struct job *job, int status)
{
	/* No more than a pipe can hold: a daemon could keep it full for ever. */
	for (int stream = 0; stream < 2; stream++)
		for (int left = MAX_PAYLOAD / CHUNK; left && forward(job, stream); left--)
			;
	end(job, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

/* As the first process we inherit orphans too. */
static void reap(int signals)
{
	struct signalfd_siginfo info;
	int status;

	if (read(signals, &info, sizeof info) < 0)
		err(1, "signalfd");
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		for (struct job *job = jobs; job < jobs_end; job++)
			if (job->state == RUNNING && job->pid == pid)
				finish(job, status);
}

static int listen_for_calls(void)
{
	struct sockaddr_un address = { AF_UNIX, CALLS };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (bind(fd, (struct sockaddr *)&address, sizeof address) || chmod(CALLS, 0666) || listen(fd, MAX_JOBS))
		err(1, "%s; the kernel needs CONFIG_UNIX", CALLS);
	return fd;
}

static void answer(struct job *job)
{
	if ((job->pipe[0] = accept4(calls, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) < 0)
		return;
	job->input = fcntl(job->pipe[0], F_DUPFD_CLOEXEC, 0);
	job->state = CONNECTED;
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

enum { OUT, ERRORS, IN, PER_JOB };

static void watch(const struct job *job, struct pollfd files[PER_JOB])
{
	bool is_stalled = job->state && job->untaken >= WINDOW;

	files[OUT] = (struct pollfd){ job->state == LISTENING ? calls : is_stalled ? -1 : job->pipe[0], POLLIN, 0 };
	files[ERRORS] = (struct pollfd){ is_stalled ? -1 : job->pipe[1], POLLIN, 0 };
	files[IN] = (struct pollfd){ job->unfed_length || job->is_offering ? job->input : -1, POLLOUT, 0 };
}

static void attend(struct job *job, const struct pollfd files[PER_JOB])
{
	if (files[IN].revents && job->is_offering)
		settle_offer(job);
	else if (files[IN].revents)
		feed(job);
	if (files[OUT].revents && job->state == LISTENING)
		answer(job);
	else if (files[OUT].revents)
		forward(job, 0);
	if (files[ERRORS].revents)
		forward(job, 1);
}

int main(void)
{
	enum { SIGNALS, PORT, KMSG, JOBS };
	static struct pollfd watched[JOBS + PER_JOB * MAX_JOBS];
	sigset_t blocked;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGCHLD);
	sigaddset(&blocked, SIGPIPE);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	port = open_port();
	calls = listen_for_calls();
	next_input = memfd_create("input", MFD_CLOEXEC);
	watched[SIGNALS] = (struct pollfd){ .fd = signalfd(-1, &blocked, SFD_CLOEXEC), .events = POLLIN };
	watched[PORT] = (struct pollfd){ .fd = port, .events = POLLIN };
	open_kernel_log();
	watched[KMSG] = (struct pollfd){ .fd = kmsg, .events = POLLIN };
	tell(READY, 0, "", 0);
	tell_health();

	for (;;) {
		while (jobs_end > jobs && is_free(jobs_end - 1))
			jobs_end--;
		int count = jobs_end - jobs;

		for (int i = 0; i < count; i++)
			watch(&jobs[i], &watched[JOBS + PER_JOB * i]);
		if (poll(watched, JOBS + PER_JOB * count, -1) < 0)
			continue;
		if (watched[KMSG].revents)
			forward_log();
		for (int i = 0; i < count; i++)
			attend(&jobs[i], &watched[JOBS + PER_JOB * i]);
		if (watched[SIGNALS].revents)
			reap(watched[SIGNALS].fd);
		if (watched[PORT].revents)
			serve_request();
	}
}
