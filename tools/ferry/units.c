// SPDX-License-Identifier: MIT
/* Sizes, durations and counts as people type and read them. */
#include "units.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

struct unit {
	const char *name;
	uint64_t value;
};

/* As in coreutils: K and KiB are 1024, and KB is 1000. */
static const struct unit size_units[] = {
	{ "", 1 },
	{ "B", 1 },
	{ "K", KIB },
	{ "KiB", KIB },
	{ "KB", 1000 },
	{ "M", MIB },
	{ "MiB", MIB },
	{ "MB", 1000000 },
	{ "G", GIB },
	{ "GiB", GIB },
	{ "GB", 1000000000 },
	{ "T", TIB },
	{ "TiB", TIB },
	{ "TB", 1000000000000 },
	{ NULL },
};

static const struct unit duration_units[] = {
	{ "", NS_PER_SECOND },
	{ "ns", 1 },
	{ "us", 1000 },
	{ "µs", 1000 },
	{ "ms", NS_PER_MS },
	{ "s", NS_PER_SECOND },
	{ "sec", NS_PER_SECOND },
	{ "m", 60 * NS_PER_SECOND },
	{ "min", 60 * NS_PER_SECOND },
	{ "h", 3600 * NS_PER_SECOND },
	{ "d", 86400 * NS_PER_SECOND },
	{ NULL },
};

static const struct unit count_units[] = { { "", 1 }, { "k", 1000 }, { "M", 1000000 }, { NULL } };

/* In integers, so that 0.1s and 4.1MB are exact. */
static bool parse_quantity(const char *text, const struct unit *unit, uint64_t *result)
{
	unsigned __int128 digits = 0, scale = 1;
	bool fraction = false, any = false;

	for (; isdigit((unsigned char)*text) || (*text == '.' && !fraction); text++) {
		if (*text == '.') {
			fraction = true;
			continue;
		}
		any = true;
		digits = digits * 10 + (*text - '0');
		scale *= fraction ? 10 : 1;
		if (digits > UINT64_MAX || scale > UINT64_MAX)
			return false;
	}
	text += strspn(text, " ");
	while (unit->name && strcasecmp(unit->name, text) != 0)
		unit++;
	digits *= unit->value;
	if (!any || !unit->name || digits % scale || digits / scale > INT64_MAX)
		return false;
	*result = digits / scale;
	return true;
}

bool parse_size(const char *text, uint64_t *bytes)
{
	return parse_quantity(text, size_units, bytes);
}

bool parse_duration(const char *text, uint64_t *ns)
{
	return parse_quantity(text, duration_units, ns);
}

bool parse_count(const char *text, uint64_t *count)
{
	return parse_quantity(text, count_units, count);
}

/* About three digits, in the largest of @names that leaves at least 1. */
static struct figure format_scaled(double value, double step, const char *const *names)
{
	struct figure figure;
	int decimals;

	for (; value >= step && names[1]; names++)
		value /= step;
	decimals = value >= 100 || value == floor(value) ? 0 : value >= 10 ? 1 : 2;
	snprintf(figure.text, sizeof(figure.text), "%.*f %s", decimals, value, *names);
	return figure;
}

struct figure format_size(uint64_t bytes)
{
	static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB", NULL };

	return format_scaled(bytes, 1024, names);
}

struct figure format_duration(double seconds)
{
	static const char *const names[] = { "ns", "us", "ms", "s", NULL };

	return format_scaled(seconds * 1e9, 1000, names);
}

struct figure format_age(uint64_t ns)
{
	unsigned int seconds = MIN(ns / NS_PER_SECOND, UINT_MAX), minutes = seconds / 60;
	unsigned int hours = minutes / 60;
	struct figure figure;

	if (hours >= 24)
		snprintf(figure.text, sizeof(figure.text), "%ud %uh", hours / 24, hours % 24);
	else if (hours)
		snprintf(figure.text, sizeof(figure.text), "%uh %um", hours, minutes % 60);
	else if (minutes)
		snprintf(figure.text, sizeof(figure.text), "%um %us", minutes, seconds % 60);
	else
		snprintf(figure.text, sizeof(figure.text), "%us", seconds);
	return figure;
}

struct figure format_speed(double bytes_per_second)
{
	static const char *const names[] = { "B/s", "kB/s", "MB/s", "GB/s", NULL };

	return format_scaled(bytes_per_second, 1000, names);
}
