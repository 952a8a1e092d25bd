// SPDX-License-Identifier: GPL-2.0-only
/* Posting a round's operations in a random order, and the faults that the application causes. */
#include "faults/access.h"
#include "faults/census.h"

/* Out of their sum. Those that end the connection are rare, because they also end the round. */
static const unsigned int weights[FAULT_STOP] = {
	[FAULT_CANCEL] = 12, [FAULT_DEADLINE] = 10,  [FAULT_RELEASE] = 8,    [FAULT_ABORT] = 4,
	[FAULT_CLEANUP] = 3, [FAULT_CLOSE_PEER] = 1, [FAULT_CLOSE_NODE] = 1, [FAULT_RESET] = 1,
};

/* FAULT_KINDS if there is to be none now. */
static enum fault pick_fault(struct round *round)
{
	unsigned int sum = 0, mark;
	enum fault fault;

	if (round->side->board->credit <= 0 || !roll_one_in(&round->dice, 5))
		return FAULT_KINDS;
	for (fault = 0; fault < FAULT_STOP; fault++)
		sum += weights[fault];
	mark = roll_below(&round->dice, sum);
	for (fault = 0; fault < FAULT_RESET && mark >= weights[fault]; fault++)
		mark -= weights[fault];
	return round->side->faults & FAULT_BIT(fault) ? fault : FAULT_KINDS;
}

static struct transfer *pick_pending(struct round *round, bool polled)
{
	struct transfer *picked = NULL;
	unsigned int seen = 0;

	for_each_transfer(transfer, round)
		if (transfer->op && transfer->role != LISTENS &&
		    (!polled || transfer->style == STYLE_POLLED) &&
		    transfer_seems_pending(transfer) && roll_one_in(&round->dice, ++seen))
			picked = transfer;
	return picked;
}

static void upset(struct record *record, bool is_send, unsigned int lane)
{
	*(is_send ? &record->upset_sends : &record->upset_receives) |= 1u << lane;
}

static void end_step(struct round *round, enum fault fault, unsigned int lane)
{
	static const struct ferry_status cause = { FERRY_INTERNAL, .message = "on purpose" };
	unsigned int lanes = ((1u << KEYS) - 1) << (lane - lane % KEYS);
	struct ferry_status why;

	for_each_transfer(transfer, round) {
		if (!transfer->published && lanes >> transfer->lane & 1)
			transfer->told_to_end = true;
	}
	if (fault == FAULT_CLEANUP) {
		round->record.cleaned |= lanes;
		ferry_step_cleanup(round->node, step_of(lane));
		return;
	}
	round->record.aborted |= lanes;
	if (ferry_step_abort(round->node, step_of(lane), &cause, &why))
		world_fail("%s", why.message);
}

static void release(struct round *round, struct transfer *victim)
{
	/* So that it may well have completed, unseen. */
	if (roll_one_in(&round->dice, 2))
		world_pause(roll_scale(&round->dice, NS_PER_US, round->side->pace_ns));
	victim->told_to_end = true;
	if (round->uses_gpu && !victim->is_send && !victim->published)
		census_excuse_gpu();
	ferry_op_release(victim->op);
	if (!victim->is_send && !victim->published) {
		round_record(round);
		round->record.before_release[victim->lane] = round->record.receive_count;
	}
	transfer_abandon(victim, victim->is_send || victim->published ? UNKNOWN : GIVEN_BACK);
}

/* Returns false if it found nothing to hit. */
static bool cause_fault(struct round *round, enum fault fault)
{
	struct transfer *victim = pick_pending(round, fault == FAULT_RELEASE);

	if (!victim)
		return false;
	round->side->board->faults[fault]++;
	round->side->board->credit--;
	if ((fault == FAULT_CANCEL || fault == FAULT_RELEASE) && !victim->published)
		upset(&round->record, victim->is_send, victim->lane);
	if (fault == FAULT_CANCEL) {
		transfer_cancel(victim);
	} else if (fault == FAULT_RELEASE) {
		release(round, victim);
	} else if (fault == FAULT_ABORT || fault == FAULT_CLEANUP) {
		end_step(round, fault, victim->lane);
	} else if (fault == FAULT_RESET) {
		world_reset(&round->dice);
	}
	return true;
}

/* A release at a random moment seldom finds a bundle that has begun to land. */
static void give_back_landed(struct round *round, struct transfer *receive)
{
	if (!receive->op || receive->style != STYLE_POLLED || receive->form.lone ||
	    !receive->members->count ||
	    ferry_op_wait_parts(receive->op, 1, round->side->pace_ns, NULL))
		return;
	count(round->side, SEEN_BUNDLES_GIVEN_BACK);
	upset(&round->record, false, receive->lane);
	release(round, receive);
}

static void post(struct round *round, bool is_send, const struct planned *planned, bool deadline)
{
	uint64_t timeout_ns =
		deadline ? roll_scale(&round->dice, NS_PER_US, round->side->pace_ns) : 0;
	bool allocates = !is_send && (!planned->bytes || roll_one_in(&round->dice, 3));
	bool misfit = !is_send && !allocates && roll_one_in(&round->dice, 40);
	struct transfer *transfer = transfer_add(round, is_send, planned->lane, timeout_ns);
	struct planned form = *planned;

	if (misfit && form.member_count) {
		form.shape[0]++;
		planned_measure(&form);
	} else if (misfit) {
		form.shape[1]++;
		form.bytes += form.shape[0];
	}
	if (deadline || misfit)
		upset(&round->record, is_send, planned->lane);
	transfer_post(transfer, allocates ? NULL : &form);
	if (!is_send && transfer->members && !roll_one_in(&round->dice, 3))
		give_back_landed(round, transfer);
}

void round_begin(struct round *round)
{
	if (roll_one_in(&round->dice, 3))
		round->open_lanes = roll(&round->dice);
	round->uses_gpu = round->side->gpus && roll_one_in(&round->dice, 2);
	round->uses_streams = roll_one_in(&round->dice, 3);
	exposed_begin(round);
}

enum fault round_play(struct round *round)
{
	const struct plan *plans[] = { &round->incoming, &round->outgoing };
	unsigned int posted[2] = { 0 }, extra_turns = roll_below(&round->dice, 16);
	/* Sends may run ahead of receives, or behind them. */
	unsigned int send_odds = roll_below(&round->dice, 5);
	unsigned int pause_odds = roll_scale(&round->dice, 1, 32);

	for (;;) {
		bool is_send = roll_below(&round->dice, 4) < send_odds;
		enum fault fault = pick_fault(round);

		if (posted[is_send] == plans[is_send]->count)
			is_send = !is_send;
		if (posted[is_send] < plans[is_send]->count)
			post(round, is_send, &plans[is_send]->sends[posted[is_send]++],
			     fault == FAULT_DEADLINE);
		else if (extra_turns-- && round_record(round))
			pause_odds = 1;
		else
			return FAULT_KINDS;
		published_play(round);
		access_play(round);
		exposed_play(round);
		if (roll_one_in(&round->dice, 8))
			round_flush(round,
				    roll_scale(&round->dice, NS_PER_US, round->side->pace_ns));
		if (roll_one_in(&round->dice, pause_odds))
			round_collect(round, roll_scale(&round->dice, NS_PER_US,
							round->side->pace_ns / 4));
		if (fault == FAULT_KINDS || fault == FAULT_DEADLINE || !cause_fault(round, fault))
			continue;
		if (fault == FAULT_CLOSE_PEER || fault == FAULT_CLOSE_NODE)
			return fault;
	}
}
