// SPDX-License-Identifier: MIT
/* Filling in the doctor's report, and its verdict. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "doctor.h"
#include "units.h"

#define PLAIN_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:/@+="

void report_add(struct report *report, enum grade grade, const char *check, const char *cause,
		const char *format, ...)
{
	/* When it is full the last place is used again, so the final verdicts get in. */
	size_t at = MIN(report->finding_count, MAX_FINDINGS - 1);
	struct finding *finding = &report->findings[at];
	va_list arguments;

	*finding = (struct finding){ grade };
	snprintf(finding->check, sizeof(finding->check), "%s", check);
	snprintf(finding->cause, sizeof(finding->cause), "%s", cause);
	va_start(arguments, format);
	vsnprintf(finding->text, sizeof(finding->text), format, arguments);
	va_end(arguments);
	report->finding_count = at + 1;
}

void report_fix(struct report *report, const char *format, ...)
{
	struct finding *finding = &report->findings[report->finding_count - 1];
	va_list arguments;

	if (finding->fix_count == MAX_FIXES)
		return;
	va_start(arguments, format);
	vsnprintf(finding->fixes[finding->fix_count], sizeof(finding->fixes[0]), format, arguments);
	va_end(arguments);
	finding->fix_count++;
}

bool report_fix_override(struct report *report, enum ferry_library library)
{
	char variable[32] = "FERRY_LIB", *out = variable + strlen(variable);
	const char *value;

	for (const char *in = ferry_library_name(library); *in; in++)
		*out++ = toupper((unsigned char)*in);
	value = getenv(variable);
	if (value && *value)
		report_fix(report, "unset %s", variable);
	return value && *value;
}

void report_doing(struct report *report, const char *what)
{
	snprintf(report->doing, sizeof(report->doing), "%s", what);
	report->steps++;
}

struct line shell_word(const char *text)
{
	const char *quote = *text && !text[strspn(text, PLAIN_LETTERS)] ? "" : "'";
	struct line word;
	char *out = stpcpy(word.text, quote);

	for (; *text && out + sizeof("'\\'''") <= word.text + sizeof(word.text); text++)
		if (*text == '\'')
			out = stpcpy(out, "'\\''");
		else
			*out++ = *text;
	stpcpy(out, quote);
	return word;
}

const char *first_line(struct ferry_status *status)
{
	char *end = strstr(status->message, ". Tried:\n") ?: strstr(status->message, "\n  ");

	if (end)
		*end = '\0';
	return status->message;
}

const char *text_after(const char *message, const char *lead)
{
	for (const char *found; (found = strstr(message, lead));)
		message = found + strlen(lead);
	return message;
}

const char *trial_memory_name(enum trial_memory memory)
{
	static const char *const names[] = {
		[MEMORY_FERRY] = "ferry_alloc",
		[MEMORY_MALLOC] = "malloc",
		[MEMORY_GPU] = "cuda:0",
		[MEMORY_SECOND_GPU] = "cuda:1",
	};

	return names[memory];
}

struct line trial_label(const struct trial *trial)
{
	struct line label;

	snprintf(label.text, sizeof(label.text), "%s %s to %s", format_size(trial->bytes).text,
		 trial_memory_name(trial->from), trial_memory_name(trial->to));
	return label;
}

/* Wrong data anywhere outweighs all that went right. */
bool report_works(const struct report *report)
{
	const char *chosen = ferry_transport_name(report->chosen);
	bool works = report->chosen;

	for (size_t i = 0; i < report->transfer_count; i++)
		works |= report->transfers[i].tried[SENDING] &&
			 !report->transfers[i].outcomes[SENDING].code;
	for (const struct finding *it = report->findings;
	     it < report->findings + report->finding_count; it++) {
		bool on_the_way = !strcmp(it->check, chosen) || !strcmp(it->check, "peer");

		if (!strcmp(it->cause, "wrong-data") || (it->grade == GRADE_FAIL && on_the_way))
			return false;
	}
	return works;
}
