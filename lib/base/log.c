// SPDX-License-Identifier: MIT
/* The log. Lines hold keys and peers' names, so control characters are escaped. */
#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/macros.h"

#define MAX_LINE 2304

static const char *const level_names[] = { "off", "error", "warning", "info", "debug" };

static pthread_once_t started = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum ferry_log_level wanted;
static ferry_log_fn *current_sink;
static void *current_context;

static void forget_parents_lock(void)
{
	pthread_mutex_init(&lock, NULL);
}

static void start(void)
{
	const char *name = secure_getenv("FERRY_LOG");

	pthread_atfork(NULL, NULL, forget_parents_lock);
	for (size_t level = 0; name && level < ARRAY_SIZE(level_names); level++)
		if (!strcasecmp(name, level_names[level]))
			wanted = level;
}

void ferry_log_set(enum ferry_log_level level, ferry_log_fn *sink, void *context)
{
	pthread_once(&started, start);
	pthread_mutex_lock(&lock);
	wanted = level;
	current_sink = sink;
	current_context = context;
	pthread_mutex_unlock(&lock);
}

static void escape(char *line, const char *text)
{
	for (; *text; text++) {
		unsigned char byte = *text;

		if (byte < ' ' || byte == 0x7f)
			line += snprintf(line, sizeof("\\x00"), "\\x%02x", byte);
		else
			*line++ = *text;
	}
	*line = '\0';
}

void ferry_log(enum ferry_log_level level, const char *format, ...)
{
	char text[MAX_LINE], line[4 * MAX_LINE];
	va_list arguments;
	int saved = errno;

	pthread_once(&started, start);
	if (level > wanted)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	escape(line, text);

	pthread_mutex_lock(&lock);
	if (current_sink)
		current_sink(level, line, current_context);
	else
		dprintf(STDERR_FILENO, "ferry[%d] %s: %s\n", getpid(), level_names[level], line);
	pthread_mutex_unlock(&lock);
	errno = saved;
}
