/* SPDX-License-Identifier: MIT */
/*
 * A list for each step, so that ending one step does not walk what is pending in the others. A member
 * leaves with ferry_list_remove(), and a list that is found empty is given to a later step.
 */
#ifndef FERRY_RENDEZVOUS_BY_STEP_H
#define FERRY_RENDEZVOUS_BY_STEP_H

#include "base/hash.h"
#include "base/list.h"

struct ferry_by_step {
	struct ferry_hash table;
	struct ferry_list groups; /* the one that was looked at longest ago first */
	uint64_t last_step;
	struct ferry_list *last_list; /* what that step was given, or NULL */
};

void ferry_by_step_init(struct ferry_by_step *by_step);
void ferry_by_step_clear(struct ferry_by_step *by_step);

struct ferry_list *ferry_step_list_find(struct ferry_by_step *by_step, uint64_t step);

/* The list to add to, before the next call of this. NULL if there is no memory. */
static inline struct ferry_list *ferry_step_list(struct ferry_by_step *by_step, uint64_t step)
{
	if (unlikely(!by_step->last_list || by_step->last_step != step)) {
		by_step->last_list = ferry_step_list_find(by_step, step);
		by_step->last_step = step;
	}
	return by_step->last_list;
}

uint64_t ferry_step_of_list(struct ferry_list *list);

struct ferry_list *ferry_step_list_after(struct ferry_by_step *by_step, const uint64_t *step,
					 struct ferry_list *list);

/* The list of *@step, if it has one; or every list, if @step is NULL. The body adds to none. */
#define ferry_for_each_step_list(list, by_step, step) \
	for (struct ferry_list * (list) = NULL;       \
	     ((list) = ferry_step_list_after(by_step, step, list));)

#endif
