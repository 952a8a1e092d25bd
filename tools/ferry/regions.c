// SPDX-License-Identifier: MIT
/* ferry regions: what the kernel module holds, by process. */
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ferry/memory.h>

#include "cli.h"
#include "commands.h"
#include "json.h"
#include "text.h"
#include "units.h"

enum {
	OPTION_JSON = 0x100
};

struct listing {
	struct ferry_held_region *regions;
	size_t count, room;
};

static const char *const kind_names[] = {
	[FERRY_HELD_OTHER] = "other",
	[FERRY_HELD_HOST] = "host",
	[FERRY_HELD_DMABUF] = "dma-buf",
	[FERRY_HELD_NVIDIA] = "nvidia",
};

static const char *const state_names[] = {
	[FERRY_HELD_INTACT] = "intact",
	[FERRY_HELD_CHANGED] = "changed",
	[FERRY_HELD_UNPINNED] = "unpinned",
};

/* A newer library may know more values than this command does. */
#define NAME_OF(names, value) ((size_t)(value) < ARRAY_SIZE(names) ? (names)[value] : "other")

static enum ferry_code append(struct listing *listing, const struct ferry_held_region *region,
			      struct ferry_status *why)
{
	if (listing->count == listing->room) {
		size_t room = MAX(2 * listing->room, 64);
		void *grown = reallocarray(listing->regions, room, sizeof(*region));

		if (!grown)
			return fail_errno(why, "listing %zu regions", room);
		listing->regions = grown;
		listing->room = room;
	}
	listing->regions[listing->count++] = *region;
	return FERRY_OK;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* A share can outlive its owner, whose pid another process then gets; so the pid is not enough. */
static int compare_owners(const struct ferry_held_region *a, const struct ferry_held_region *b)
{
	if (a->pid != b->pid)
		return ORDER(a->pid, b->pid);
	return a->uid != b->uid ? ORDER(a->uid, b->uid) : strcmp(a->command, b->command);
}

static int compare_regions(const void *left, const void *right)
{
	const struct ferry_held_region *a = left, *b = right;
	int order = compare_owners(a, b);

	return order ? order : ORDER(a->id, b->id);
}

static enum ferry_code read_listing(struct listing *listing, struct ferry_status *why)
{
	struct ferry_held_region region = { sizeof(region) };
	enum ferry_code code;
	uint64_t cursor = 0;

	do {
		code = ferry_module_list(&cursor, &region, why);
		if (!code)
			code = append(listing, &region, why);
	} while (!code);
	if (code != FERRY_OUT_OF_RANGE)
		return code;
	if (listing->count)
		qsort(listing->regions, listing->count, sizeof(region), compare_regions);
	return FERRY_OK;
}

/* Where the regions of the process that owns the one at @first end. */
static size_t end_of_process(const struct listing *listing, size_t first)
{
	size_t end = first + 1;

	while (end < listing->count &&
	       !compare_owners(&listing->regions[first], &listing->regions[end]))
		end++;
	return end;
}

static uint64_t bytes_between(const struct listing *listing, size_t first, size_t end)
{
	uint64_t bytes = 0;

	for (size_t i = first; i < end; i++)
		bytes += listing->regions[i].bytes;
	return bytes;
}

static void write_region(struct json *json, const struct ferry_held_region *region)
{
	json_open_object(json, NULL);
	json_integer(json, "id", region->id);
	json_string(json, "kind", NAME_OF(kind_names, region->kind));
	json_integer(json, "bytes", region->bytes);
	json_integer(json, "shares", region->shares);
	json_string(json, "state", NAME_OF(state_names, region->state));
	json_bool(json, "writable", region->writable);
	json_close_object(json);
}

static void print_json(const struct listing *listing)
{
	struct json *json = json_begin();

	json_integer(json, "bytes", bytes_between(listing, 0, listing->count));
	json_open_array(json, "processes");
	for (size_t first = 0, end; first < listing->count; first = end) {
		const struct ferry_held_region *owner = &listing->regions[first];

		end = end_of_process(listing, first);
		json_open_object(json, NULL);
		json_integer(json, "pid", owner->pid);
		json_integer(json, "uid", owner->uid);
		json_string(json, "command", owner->command);
		json_integer(json, "bytes", bytes_between(listing, first, end));
		json_open_array(json, "regions");
		for (size_t i = first; i < end; i++)
			write_region(json, &listing->regions[i]);
		json_close_array(json);
		json_close_object(json);
	}
	json_close_array(json);
	json_end(json);
}

static void print_process(const struct listing *listing, size_t first, size_t end)
{
	const struct ferry_held_region *owner = &listing->regions[first];
	const struct passwd *user = getpwuid(owner->uid);

	printf("process %" PRIu32 " %s of user ", owner->pid,
	       QUOTED(owner->command, strlen(owner->command)));
	if (user)
		printf("%s", user->pw_name);
	else
		printf("%" PRIu32, owner->uid);
	printf(": %s\n", format_size(bytes_between(listing, first, end)).text);

	printf("  %5s  %-7s  %10s  %6s  %s\n", "ID", "KIND", "SIZE", "SHARES", "STATE");
	for (const struct ferry_held_region *it = owner; it < listing->regions + end; it++)
		printf("  %5" PRIu32 "  %-7s  %10s  %6" PRIu32 "  %s%s\n", it->id,
		       NAME_OF(kind_names, it->kind), format_size(it->bytes).text, it->shares,
		       NAME_OF(state_names, it->state), it->writable ? "" : ", read-only");
}

static void print_text(const struct listing *listing)
{
	if (!listing->count)
		puts("no regions");
	for (size_t first = 0, end; first < listing->count; first = end) {
		end = end_of_process(listing, first);
		if (first)
			putchar('\n');
		print_process(listing, first, end);
	}
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	if (key != OPTION_JSON)
		return ARGP_ERR_UNKNOWN;
	*(bool *)state->input = true;
	return 0;
}

static const struct argp_option option_list[] = {
	{ "json", OPTION_JSON, NULL, 0, "print one JSON object" },
	{ NULL },
};

static const struct argp parser = {
	.options = option_list,
	.parser = parse_option,
	.doc = "List the memory that the kernel module holds, by process. A user sees their own, "
	       "and root sees all.\v"
	       "A region is intact; or changed, if its address may no longer show it; or unpinned, "
	       "if its owner has let go and only another process's share keeps it.\n\n"
	       "Examples:\n"
	       "  ferry regions\n"
	       "  sudo ferry regions --json\n",
};

int regions_main(int argc, char **argv)
{
	struct listing listing = { 0 };
	struct ferry_status why;
	enum ferry_code code;
	bool json = false;

	cli_parse(&parser, argc, argv, &json);
	code = read_listing(&listing, &why);
	if (!code && json)
		print_json(&listing);
	else if (!code)
		print_text(&listing);
	free(listing.regions);
	return cli_finish(code, &why);
}
