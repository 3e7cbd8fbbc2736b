/* What the checking programs share: assertions that name their line, and checks that are chosen by name. */
#ifndef CHECK_H
#define CHECK_H

#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define must(condition) ((condition) ? (void)0 : errx(1, "%s:%d: not so: %s", __func__, __LINE__, #condition))
#define must_equal(value, wanted) compare(value, wanted, #value, __func__, __LINE__)

struct check {
	const char *name;
	void (*run)(void);
};

static inline void compare(long value, long wanted, const char *text, const char *function, int line)
{
	if (value != wanted)
		errx(1, "%s:%d: %s is %ld, not %ld", function, line, text, value, wanted);
}

/* The check that the command line names. If there is none, it lists them and exits. */
static inline const struct check *choose(const struct check *checks, size_t count, int argc, char **argv)
{
	for (size_t i = 0; i < count; i++)
		if (argc == 2 && !strcmp(argv[1], checks[i].name))
			return &checks[i];
	for (size_t i = 0; i < count; i++)
		fprintf(stderr, "%s %s %s\n", i ? "      " : "Usage:", argv[0], checks[i].name);
	exit(2);
}

#endif
