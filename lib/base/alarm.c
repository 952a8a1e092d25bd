// SPDX-License-Identifier: MIT
/* A pairing heap. An alarm's previous is its elder sibling or, for the eldest, its parent. */
#include "base/alarm.h"

/* Joins two heaps, of which @a may be empty. Leaves the new root's siblings to the caller. */
static struct ferry_alarm *meld(struct ferry_alarm *a, struct ferry_alarm *b)
{
	struct ferry_alarm *parent, *child;

	if (!a)
		return b;
	parent = b->time < a->time ? b : a;
	child = parent == a ? b : a;
	child->previous = parent;
	child->next = parent->child;
	if (child->next)
		child->next->previous = child;
	parent->child = child;
	return parent;
}

/* Joins siblings in pairs, and then the pairs from last to first, which keeps the heap shallow. */
static struct ferry_alarm *meld_siblings(struct ferry_alarm *sibling)
{
	struct ferry_alarm *pairs = NULL, *root = NULL, *rest;

	for (; sibling; sibling = rest) {
		struct ferry_alarm *second = sibling->next, *pair;

		rest = second ? second->next : NULL;
		pair = meld(second, sibling);
		pair->next = pairs;
		pairs = pair;
	}
	for (; pairs; pairs = rest) {
		rest = pairs->next;
		root = meld(root, pairs);
	}
	return root;
}

void ferry_alarm_cancel(struct ferry_alarms *alarms, struct ferry_alarm *alarm)
{
	struct ferry_alarm *children;

	if (!alarm->ring)
		return;
	alarm->ring = NULL;
	children = meld_siblings(alarm->child);
	if (alarm == alarms->first) {
		alarms->first = children;
		return;
	}
	if (alarm->previous->child == alarm)
		alarm->previous->child = alarm->next;
	else
		alarm->previous->next = alarm->next;
	if (alarm->next)
		alarm->next->previous = alarm->previous;
	alarms->first = meld(children, alarms->first);
}

void ferry_alarm_set(struct ferry_alarms *alarms, struct ferry_alarm *alarm, uint64_t time,
		     void (*ring)(struct ferry_alarm *alarm))
{
	ferry_alarm_cancel(alarms, alarm);
	*alarm = (struct ferry_alarm){ .ring = ring, .time = time };
	alarms->first = meld(alarms->first, alarm);
}

bool ferry_alarms_ring(struct ferry_alarms *alarms, uint64_t now)
{
	bool rang = false;

	while (alarms->first && alarms->first->time <= now) {
		struct ferry_alarm *alarm = alarms->first;
		void (*ring)(struct ferry_alarm *) = alarm->ring;

		ferry_alarm_cancel(alarms, alarm);
		ring(alarm);
		rang = true;
	}
	return rang;
}
