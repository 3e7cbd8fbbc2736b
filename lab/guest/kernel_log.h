/* The agent's part in the verdict: the kernel's log, and what the kernel counts of its own faults. */
#include <inttypes.h>
#include <sched.h>
#include <time.h>

/* The longest record of any kernel, and more frames than the kernel's buffer can fill. */
enum { MAX_RECORD = 8 << 10, MAX_LOG_FRAMES = 4096 };

static void tell(enum kind kind, uint32_t job, const void *payload, uint32_t length);

/* Opened at the start, so that nothing which a command mounts or removes can hide them. */
static int kmsg, taint, warn_count, sysrq;

/* The kernel's clocks are taken to differ by less than one part in so many. */
enum { CLOCK_TOLERANCE = 10000 };

/* No call reads the clock that stamps the log. But it shows at least the stamp of a record that has been read, plus
 * the time since. The result is never ahead of that clock, so the host never takes a record for older than it is. */
static uint64_t log_clock(const char *record)
{
	static uint64_t estimate, last_look;
	uint64_t stamp = 0;
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC_RAW, &time);
	uint64_t now = time.tv_sec * UINT64_C(1000000) + time.tv_nsec / 1000, passed = last_look ? now - last_look : 0;

	last_look = now;
	estimate += passed - passed / CLOCK_TOLERANCE;
	sscanf(record, "%*u,%*u,%" SCNu64, &stamp);
	return estimate = stamp > estimate ? stamp : estimate;
}

/* A record of our own can be read back at once, which gives a close estimate from the start. */
static void find_log_clock(void)
{
	static const char message[] = "<7>qibemu-agent: started\n";
	char record[MAX_RECORD] = "";
	int own = open("/dev/kmsg", O_RDWR | O_NONBLOCK | O_CLOEXEC);

	lseek(own, 0, SEEK_END);
	if (write(own, message, sizeof message - 1) > 0 && read(own, record, sizeof record - 1) > 0)
		log_clock(record);
	close(own);
}

static void open_kernel_log(void)
{
	find_log_clock();
	if ((kmsg = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
		err(1, "/dev/kmsg; the kernel needs CONFIG_PRINTK, and no printk.devkmsg=off");
	taint = open("/proc/sys/kernel/tainted", O_RDONLY | O_CLOEXEC);
	warn_count = open("/sys/kernel/warn_count", O_RDONLY | O_CLOEXEC);
	sysrq = open("/proc/sysrq-trigger", O_WRONLY | O_CLOEXEC);
}

/* Sends up to a frame of records, and says whether more may wait. The host sees from their numbers if any were lost. */
static bool forward_log(void)
{
	struct {
		uint64_t clock;
		char records[CHUNK - sizeof(uint64_t)];
	} log;
	size_t length = 0, last = 0;
	ssize_t done = 0;

	while (length + MAX_RECORD < sizeof log.records) {
		if ((done = read(kmsg, log.records + length, MAX_RECORD)) > 0) {
			last = length;
			length += done;
		} else if (!done || errno != EPIPE) {
			break;
		}
	}
	if (length) {
		log.records[length] = 0;
		log.clock = log_clock(log.records + last);
		tell(LOG, 0, &log, sizeof log.clock + length);
	}
	return done > 0;
}

static void drain_log(void)
{
	for (int left = MAX_LOG_FRAMES; left && forward_log(); left--)
		;
}

/* A kernel that lacks the file counts nothing. */
static uint64_t number_in(int file)
{
	char text[32] = "";

	return pread(file, text, sizeof text - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0;
}

/* The counts are read first, so that the log holds a report for each. */
static void tell_health(void)
{
	uint64_t health[] = { number_in(taint), number_in(warn_count) };

	drain_log();
	tell(HEALTH, 0, health, sizeof health);
}

/* This never returns if a CPU is stuck, which its watchdog might not say until the run is over. */
static void visit_each_cpu(void)
{
	cpu_set_t all, one;

	if (sched_getaffinity(0, sizeof all, &all))
		return;
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		if (CPU_ISSET(cpu, &all))
			sched_setaffinity(0, sizeof one, &one);
	}
	sched_setaffinity(0, sizeof all, &all);
}

static void examine(uint32_t job, bool shows_blocked_tasks)
{
	if (shows_blocked_tasks && write(sysrq, "w", 1) < 0)
		errno = 0;
	drain_log();
	visit_each_cpu();
	tell_health();
	tell(EXIT, job, &(int32_t){ 0 }, sizeof(int32_t));
}
