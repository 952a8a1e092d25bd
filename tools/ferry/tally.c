// SPDX-License-Identifier: MIT
/* Counts what a file's transfer has done, shows progress on a terminal, and prints the result. */
#include "tally.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "json.h"
#include "measure.h"
#include "text.h"
#include "units.h"

#define PROGRESS_INTERVAL_NS (100 * NS_PER_MS)
#define CLEAR_LINE "\r\033[K"

static double seconds_so_far(const struct tally *tally)
{
	return (monotonic_ns() - tally->start_ns) / 1e9;
}

static void show_progress(struct tally *tally)
{
	uint64_t total = tally->contents->data_bytes;

	if (!tally->on_terminal || !total ||
	    (tally->progress_shown && monotonic_ns() - tally->shown_ns < PROGRESS_INTERVAL_NS))
		return;
	tally->shown_ns = monotonic_ns();
	tally->progress_shown = true;
	fprintf(stderr, CLEAR_LINE "%3d%%  %s of %s  %s", (int)(100.0 * tally->bytes / total),
		format_size(tally->bytes).text, format_size(total).text,
		format_speed(tally->bytes / seconds_so_far(tally)).text);
}

void tally_clear_progress(struct tally *tally)
{
	if (tally->progress_shown)
		fputs(CLEAR_LINE, stderr);
	tally->progress_shown = false;
}

void tally_start(struct tally *tally, const struct safetensors *contents)
{
	*tally = (struct tally){
		.contents = contents,
		.start_ns = monotonic_ns(),
		.on_terminal = isatty(STDERR_FILENO),
	};
	show_progress(tally);
}

void tally_add(struct tally *tally, const struct ferry_result *result)
{
	struct route *route = tally->routes, *end = route + tally->route_count;

	while (route < end && (route->path != result->path || route->copies != result->copies))
		route++;
	if (route == end && tally->route_count < TALLY_MAX_ROUTES)
		tally->routes[tally->route_count++] =
			(struct route){ result->path, result->copies };
	if (route < tally->routes + tally->route_count) {
		route->operations++;
		route->bytes += result->bytes;
	}
	tally->bytes += result->bytes;
	show_progress(tally);
}

static int most_bytes_first(const void *left, const void *right)
{
	const struct route *a = left, *b = right;

	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static void print_json(const struct tally *tally, const struct ferry_peer *peer, double seconds)
{
	struct json *json = json_begin();

	json_string(json, "peer", ferry_peer_name(peer));
	json_string(json, "transport", ferry_transport_name(ferry_peer_transport(peer)));
	json_string(json, "transport_note", ferry_peer_transport_note(peer));
	json_integer(json, "tensors", tally->contents->count);
	json_integer(json, "bytes", tally->bytes);
	json_number(json, "seconds", seconds);
	json_number(json, "bytes_per_second", tally->bytes / seconds);
	json_open_array(json, "paths");
	for (size_t i = 0; i < tally->route_count; i++) {
		const struct route *route = &tally->routes[i];

		json_open_object(json, NULL);
		json_string(json, "path", ferry_path_name(route->path));
		json_integer(json, "copies", route->copies);
		json_integer(json, "operations", route->operations);
		json_integer(json, "bytes", route->bytes);
		json_close_object(json);
	}
	json_close_array(json);
	json_end(json);
}

static void print_text(const struct tally *tally, const struct channel *channel,
		       enum direction direction, double seconds)
{
	const struct ferry_peer *peer = channel->peer;
	const char *name = ferry_peer_name(peer), *note = ferry_peer_transport_note(peer);
	size_t count = tally->contents->count;
	char text[FERRY_STATUS_MESSAGE_SIZE];

	printf("%s %zu tensor%s (%s) %s %s over %s in %s, %s from file to file\n",
	       direction == SENDING ? "sent" : "received", count, count == 1 ? "" : "s",
	       format_size(tally->bytes).text, direction == SENDING ? "to" : "from",
	       text_escape(name, strlen(name), text, sizeof(text)),
	       ferry_transport_name(ferry_peer_transport(peer)), format_duration(seconds).text,
	       format_speed(tally->bytes / seconds).text);
	for (size_t i = 0; i < tally->route_count; i++) {
		const struct route *route = &tally->routes[i];

		printf("  path %s, copies %u: %s in %" PRIu64 " operation%s\n",
		       ferry_path_name(route->path), route->copies, format_size(route->bytes).text,
		       route->operations, route->operations == 1 ? "" : "s");
	}
	if (*note && channel->options.transport == FERRY_TRANSPORT_AUTO)
		printf("  note: %s\n", text_escape(note, strlen(note), text, sizeof(text)));
}

void tally_print(struct tally *tally, const struct channel *channel, enum direction direction,
		 bool as_json)
{
	double seconds = seconds_so_far(tally);

	tally_clear_progress(tally);
	qsort(tally->routes, tally->route_count, sizeof(*tally->routes), most_bytes_first);
	if (as_json)
		print_json(tally, channel->peer, seconds);
	else
		print_text(tally, channel, direction, seconds);
}
