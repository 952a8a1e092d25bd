// SPDX-License-Identifier: GPL-2.0-only
/* Reading and writing what the other side has exposed, and trying what it must refuse. */
#include "faults/access.h"

#include <string.h>

#define MAX_BURST 4
#define MOST_ROWS_READ 12
#define MOST_ROWS_WRITTEN 4

/* Gives how many, and puts them in its positions. */
static int64_t pick_rows(struct transfer *access)
{
	struct round *round = access->round;
	int64_t pairs = round->incoming.exposed.shape[0] / 2, count = 0;
	int64_t tries = roll_below(&round->dice,
				   1 + (access->is_send ? MOST_ROWS_WRITTEN : MOST_ROWS_READ));

	while (tries--) {
		int64_t row = 2 * roll_below(&round->dice, pairs) + access->is_send;

		if (round->written_rows >> row & 1)
			continue;
		access->wish.positions[count++] = row;
		access->rows |= access->is_send << row;
		round->written_rows |= access->rows;
	}
	return count;
}

static enum ferry_code pick_refusal(const struct transfer *access, int64_t rows)
{
	struct round *round = access->round;

	if (roll_one_in(&round->dice, 16))
		return FERRY_NOT_FOUND;
	if (!(round->incoming.exposed_flags &
	      (access->is_send ? FERRY_OP_WRITABLE : FERRY_OP_READABLE)))
		return FERRY_PERMISSION_DENIED;
	return rows && roll_one_in(&round->dice, 10) ? FERRY_OUT_OF_RANGE : FERRY_OK;
}

static void post_access(struct round *round)
{
	bool writes = roll_one_in(&round->dice, 2);
	struct planned form = round->incoming.exposed;
	uint64_t timeout_ns = roll_one_in(&round->dice, 6) ?
				      roll_scale(&round->dice, NS_PER_US, round->side->pace_ns) :
				      0;
	struct transfer *access = transfer_add(round, writes, 0, timeout_ns);

	access->published = true;
	access->role = writes ? WRITES : READS;
	access->send = round->access_count++;
	access->notifies = roll_one_in(&round->dice, 2);
	if (writes)
		form = written_form(&form);
	form.shape[0] = pick_rows(access);
	planned_measure(&form);
	access->refusal = pick_refusal(access, form.shape[0]);
	transfer_post(access, &form);
}

void access_play(struct round *round)
{
	/* In bursts, so that a revocation finds several under way. */
	unsigned int left = roll_one_in(&round->dice, 2) ? MAX_BURST : 0;

	while (left-- && round->access_count < round->incoming.accesses)
		post_access(round);
}

/* Returns how many. */
static size_t list_ranges(const struct transfer *access, struct ferry_access_range *ranges)
{
	struct round *round = access->round;
	const struct planned *exposed = &round->incoming.exposed;
	uint64_t remote = 0, local = 0, width = exposed->members->width;
	size_t count = 0;

	for (unsigned int i = 0; i < exposed->member_count; i++) {
		uint64_t bytes = exposed->members[i].width;

		for (int64_t row = 0; row < access->form.shape[0]; row++, local += bytes)
			ranges[count++] = (struct ferry_access_range){
				remote + access->wish.positions[row] * bytes, local, bytes
			};
		remote += exposed->shape[0] * bytes;
	}
	/* By one byte past its member or past all, or so far that its end wraps around. */
	if (access->refusal == FERRY_OUT_OF_RANGE) {
		const uint64_t ends[] = { exposed->shape[0] * width + 1, remote + 1, 1 };
		uint64_t end = ends[roll_below(&round->dice, ARRAY_SIZE(ends))];

		ranges[roll_below(&round->dice, access->form.shape[0])].remote = end - width;
	}
	return count;
}

enum ferry_code access_call(struct transfer *transfer, const struct ferry_tensor *tensor,
			    struct ferry_op_options options, struct ferry_status *why)
{
	const struct notice notice = { transfer->send, transfer->rows };
	struct ferry_access_range ranges[MAX_MEMBERS * MOST_ROWS_READ];
	struct round *round = transfer->round;
	struct ferry_ranges access = { sizeof(access), round->token, ranges };

	if (transfer->role == LISTENS)
		return ferry_recv(round->peer, NOTIFICATION_KEY, NULL, &options, &transfer->op,
				  why);
	if (transfer->role == EXPOSES) {
		options.flags = round->outgoing.exposed_flags;
		return ferry_expose(round->node, tensor, &options, &round->record.token,
				    &transfer->op, why);
	}
	access.count = list_ranges(transfer, ranges);
	if (transfer->refusal == FERRY_NOT_FOUND)
		access.token.bytes[roll_below(&round->dice, sizeof(access.token.bytes))] ^= 1;
	if (transfer->notifies) {
		access.notify = NOTIFICATION_KEY;
		options.note = &notice;
		options.note_bytes = sizeof(notice);
	}
	return (transfer->is_send ? ferry_write : ferry_read)(round->peer, &access, tensor,
							      &options, &transfer->op, why);
}

static void check_read(const struct transfer *read, const struct ferry_result *result)
{
	for (unsigned int i = 0; i < read->form.member_count; i++) {
		const struct rows rows = members_rows(read, i);

		for_each_row(layer, row, rows)
			if (!pattern_holds(
				    planned_row(&read->form, i, layer, read->wish.positions[row]),
				    row_at(&rows, layer, row), rows.width))
				world_fail(
					"wrong bytes: a read of %zu over %s succeeded with what was not exposed",
					result->bytes, ferry_path_name(result->path));
	}
}

void access_check_success(struct transfer *transfer, const struct ferry_result *result)
{
	if (transfer->role == EXPOSES || transfer->refusal)
		world_fail("an exposure has succeeded, or an access that must be refused");
	if (transfer->role == LISTENS) {
		exposed_check_notification(transfer, result);
		return;
	}
	if (transfer->role == READS)
		check_read(transfer, result);
	count(transfer->round->side, transfer->is_send ? SEEN_WRITTEN : SEEN_READ);
}

/* Nothing has moved then. */
static bool was_refused(const struct transfer *access)
{
	return access->code == FERRY_NOT_FOUND || access->code == access->refusal;
}

void access_check_failure(const struct transfer *transfer, const struct ferry_status *why)
{
	const struct side *side = transfer->round->side;

	if (transfer->role == EXPOSES && !transfer->told_to_end &&
	    !strstr(why->message, "the node was closed"))
		world_fail("nothing explains the end of an exposure: %s", why->message);
	if (transfer->role == READS && transfer->refusal && !transfer_is_blank(transfer))
		world_fail("a read that was refused has written its destination");
	if (why->code == FERRY_ABORTED)
		count(side, SEEN_REVOKED);
	if (why->code == FERRY_OUT_OF_RANGE)
		count(side, SEEN_RANGES_REFUSED);
}

static void record_failure(const struct transfer *access, struct access_record *record)
{
	if (access->code == access->refusal ||
	    (access->code == FERRY_CANCELLED && access->told_to_end) ||
	    (access->code == FERRY_DEADLINE_EXCEEDED && access->timeout_ns))
		return;
	if (access->code == FERRY_NOT_FOUND || access->code == FERRY_ABORTED)
		record->found_revoked = true;
	else
		record->unexplained = access->code;
}

static void record_access(const struct transfer *access, enum ending ending,
			  struct access_record *record)
{
	uint16_t bit = access->notifies << access->send;

	record->accessing |= ending == PENDING;
	record->written |= ending == SUCCEEDED ? access->rows : 0;
	record->notifying |= ending == SUCCEEDED ? bit : 0;
	record->may_notify |= ending == FAILED ? 0 : bit;
	if (!access->refusal && !(ending == FAILED && was_refused(access)))
		record->may_have_written |= access->rows;
	if (ending == FAILED)
		record_failure(access, record);
}

void access_record(const struct transfer *transfer, enum ending ending, struct record *record)
{
	struct exposure_record *exposure = &record->exposure;

	if (transfer->role == READS || transfer->role == WRITES) {
		record_access(transfer, ending, &record->access);
	} else if (transfer->role == EXPOSES) {
		exposure->revoked = transfer->told_to_end;
		exposure->written = ending == PENDING ? 0 : transfer->rows;
		exposure->changed = ending == PENDING ? 0 : transfer->changed_rows;
	} else if (ending == SUCCEEDED) {
		exposure->notified_twice |= exposure->notified >> transfer->send & 1;
		exposure->notified |= 1u << transfer->send;
	}
}
