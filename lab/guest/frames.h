/* The frames between the host and the agent, and between `on` and the host. src/guest/channel.rs has the same. */
#include <stdint.h>

enum kind {
	INPUT = 1, /* more standard input for the next RUN */
	RUN,       /* the words of a command, each ended by a NUL */
	KILL,      /* a signal number */
	OPEN,      /* as RUN, for a stream: its mode, its folder, its variables, an empty word, then the command */
	FEED,      /* up to CHUNK bytes of a stream's input, or none for the end; the next must wait for FED */
	TAKEN,     /* how many more bytes of a stream's output the host has dealt with */
	RESIZE,    /* a terminal's rows and columns, 16 bits each */
	HAND_OVER, /* the root whose init is to be the first process */
	EXAMINE,   /* one byte: whether to log the blocked tasks first. The log so far, HEALTH and EXIT come back */
	CLOSE,     /* one byte: the output, 0 or 1, that has lost its reader */
	OFFER,     /* the first byte of a stream's input. ACCEPTED comes back only if the command reads it */
	HOLD,      /* EXIT comes back. Then the agent sends nothing, and the host nothing but RELEASE */
	RELEASE,
	ABANDON, /* the jobs that still have an owner, 32 bits each. The others lose their input and output */
	/* Mount points, each ended by a NUL; a relative one is in the streams' root. EXIT is 1 if other processes run. */
	REMOUNT,
	READY = 16,
	STDOUT,
	STDERR,
	EXIT, /* an exit code, after the last output */
	FED,
	LOG,    /* the microseconds that the log's clock shows by now, in 64 bits, then whole records of /dev/kmsg */
	HEALTH, /* the kernel's taint and its count of warnings, 64 bits each. A boot's first follows the boot's log */
	ACCEPTED,
};

enum mode { PIPES = 'p', TERMINAL = 't', CALLER = 'c' /* no command, but the next to connect to CALLS */ };

enum { MAX_PAYLOAD = 1 << 20, CHUNK = 16 << 10, CANNOT_RUN = 126, NOT_FOUND = 127 };

/* Under /dev, which every root and network namespace shares. */
#define CALLS "/dev/qibemu"

struct header {
	uint32_t kind, job, length;
};
