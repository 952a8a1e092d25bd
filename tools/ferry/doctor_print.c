// SPDX-License-Identifier: MIT
/* The doctor's report as text and as JSON. */
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <ferry/version.h>

#include "doctor.h"
#include "json.h"
#include "table.h"
#include "text.h"

#define MARGIN 17
#define MIN_WIDTH 60
#define MAX_WIDTH 110

static const char *const grade_names[] = {
	[GRADE_OK] = "ok", [GRADE_NOTE] = "note", [GRADE_WARN] = "warn", [GRADE_FAIL] = "fail"
};

/* Only for a terminal: in a file, a finding is one line that grep can find. */
static size_t line_width(void)
{
	struct winsize window;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) || !window.ws_col)
		return SIZE_MAX;
	return MIN(MAX(window.ws_col - 1, MIN_WIDTH), MAX_WIDTH);
}

static void print_wrapped(const char *raw)
{
	char escaped[2 * FERRY_STATUS_MESSAGE_SIZE];
	const char *text = text_escape(raw, strlen(raw), escaped, sizeof(escaped));
	size_t room = line_width() - MARGIN;

	while (strlen(text) > room) {
		const char *space = memrchr(text, ' ', room + 1) ?: strchr(text, ' ');

		if (!space)
			break;
		printf("%.*s\n%*s", (int)(space - text), text, MARGIN, "");
		text = space + 1;
	}
	puts(text);
}

static void print_finding(const struct finding *finding)
{
	printf("%-5s %-10s ", grade_names[finding->grade], finding->check);
	print_wrapped(finding->text);
	for (size_t i = 0; i < finding->fix_count; i++)
		printf("%*s  $ %s\n", MARGIN, "", ESCAPED(finding->fixes[i]));
}

static const char *result_name(const struct transfer *transfer, enum direction direction)
{
	const struct trial_outcome *outcome = &transfer->outcomes[direction];

	if (!outcome->code)
		return "ok";
	return trial_was_refused(&transfer->trial, outcome) ? "unavailable" : "failed";
}

/* A peer of a newer version may know more paths. */
static const char *path_name(uint32_t path)
{
	return ferry_path_name(path) ?: "other";
}

static void add_outcome(struct table *table, const struct transfer *transfer,
			enum direction direction)
{
	const struct trial_outcome *outcome = &transfer->outcomes[direction];

	if (!transfer->tried[direction])
		table_add(table, "-");
	else if (outcome->code || transfer->trial.demand)
		table_add(table, "%s", result_name(transfer, direction));
	else
		table_add(table, "%s, %u %s", path_name(outcome->path), outcome->copies,
			  outcome->copies == 1 ? "copy" : "copies");
}

static const char *route_name(const struct report *report, enum ferry_transport transport)
{
	if (report->options->channel.to)
		return ferry_transport_name(transport);
	if (transport == FERRY_TRANSPORT_SHM)
		return "this machine";
	return transport == FERRY_TRANSPORT_VERBS ? "others, by RDMA" : "others, by TCP";
}

static void print_kinds(const struct report *report)
{
	bool to_peer = report->options->channel.to;
	enum ferry_transport last = FERRY_TRANSPORT_AUTO;
	struct table table = { to_peer ? 4 : 3 };

	printf("\nThe path that each transfer took%s, and its extra copies:\n",
	       to_peer ? "" : " between two processes here");
	table_add_titles(&table, to_peer ? "TRANSPORT\tTENSOR\tTO THE PEER\tFROM THE PEER" :
					   "PEERS ON\tTENSOR\tPATH");
	for (size_t i = 0; i < report->transfer_count; i++) {
		const struct transfer *it = &report->transfers[i];

		if (it->trial.demand)
			continue;
		table_add(&table, "%s",
			  it->transport == last ? "" : route_name(report, it->transport));
		table_add(&table, "%s", trial_label(&it->trial).text);
		add_outcome(&table, it, SENDING);
		if (to_peer)
			add_outcome(&table, it, RECEIVING);
		last = it->transport;
	}
	table_print(&table, 2);
}

static const char *reason_of(const struct transfer *transfer)
{
	const struct trial_outcome *outcomes = transfer->outcomes;

	return text_after(outcomes[outcomes[SENDING].code ? SENDING : RECEIVING].message,
			  " is not available: ");
}

static void print_demands(const struct report *report)
{
	struct table table = { 5 };

	puts("\nEach path, when it is demanded:");
	table_add_titles(&table, "PATH\tMEMORY\tTO THE PEER\tFROM THE PEER");
	table_add(&table, "%s", "");
	for (size_t i = 0; i < report->transfer_count; i++) {
		const struct transfer *it = &report->transfers[i];

		if (!it->trial.demand)
			continue;
		table_add(&table, "%s", path_name(it->trial.demand));
		table_add(&table, "%s", trial_memory_name(it->trial.from));
		add_outcome(&table, it, SENDING);
		add_outcome(&table, it, RECEIVING);
		table_add(&table, "%s", reason_of(it));
	}
	table_print(&table, 2);
}

static void print_verdict(const struct report *report)
{
	const char *peer = report->options->channel.to;
	size_t counts[ARRAY_SIZE(grade_names)] = { 0 };

	for (size_t i = 0; i < report->finding_count; i++)
		counts[report->findings[i].grade]++;
	printf("\nFerry %s %s%s", report_works(report) ? "works" : "does not work",
	       peer ? "with " : "here", peer ? ESCAPED(peer) : "");
	if (counts[GRADE_FAIL])
		printf(": %zu failure%s", counts[GRADE_FAIL], counts[GRADE_FAIL] == 1 ? "" : "s");
	if (counts[GRADE_WARN])
		printf("%s %zu warning%s", counts[GRADE_FAIL] ? "," : ":", counts[GRADE_WARN],
		       counts[GRADE_WARN] == 1 ? "" : "s");
	puts(".");
}

void report_print_text(const struct report *report)
{
	for (size_t i = 0; i < report->finding_count; i++)
		print_finding(&report->findings[i]);
	if (report->transfer_count)
		print_kinds(report);
	if (report->transfer_count && report->options->channel.to)
		print_demands(report);
	print_verdict(report);
}

static void write_finding(struct json *json, const struct finding *finding)
{
	json_open_object(json, NULL);
	json_string(json, "check", finding->check);
	json_string(json, "status", grade_names[finding->grade]);
	json_string_or_null(json, "cause", finding->cause);
	json_string(json, "message", finding->text);
	json_open_array(json, "fix");
	for (size_t i = 0; i < finding->fix_count; i++)
		json_string(json, NULL, finding->fixes[i]);
	json_close_array(json);
	json_close_object(json);
}

static void write_transfer(struct json *json, const struct transfer *transfer,
			   enum direction direction)
{
	const struct trial_outcome *outcome = &transfer->outcomes[direction];
	const struct trial *trial = &transfer->trial;

	if (!transfer->tried[direction])
		return;
	json_open_object(json, NULL);
	json_string(json, "transport", ferry_transport_name(transfer->transport));
	json_string(json, "direction", direction == SENDING ? "send" : "receive");
	json_string(json, "from", trial_memory_name(trial->from));
	json_string(json, "to", trial_memory_name(trial->to));
	json_integer(json, "bytes", trial->bytes);
	json_string_or_null(json, "demanded", trial->demand ? path_name(trial->demand) : "");
	json_string(json, "result", result_name(transfer, direction));
	if (outcome->code) {
		json_string(json, "error", outcome->message);
	} else {
		json_string(json, "path", path_name(outcome->path));
		json_integer(json, "copies", outcome->copies);
	}
	json_close_object(json);
}

void report_print_json(const struct report *report)
{
	struct json *json = json_begin();

	json_string(json, "version", ferry_version());
	json_bool(json, "works", report_works(report));
	if (report->options->channel.to)
		json_string_or_null(json, "transport",
				    report->chosen ? ferry_transport_name(report->chosen) : "");
	json_open_array(json, "findings");
	for (size_t i = 0; i < report->finding_count; i++)
		write_finding(json, &report->findings[i]);
	json_close_array(json);
	json_open_array(json, "transfers");
	for (size_t i = 0; i < report->transfer_count; i++) {
		write_transfer(json, &report->transfers[i], SENDING);
		write_transfer(json, &report->transfers[i], RECEIVING);
	}
	json_close_array(json);
	json_end(json);
}
