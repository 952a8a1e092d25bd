// SPDX-License-Identifier: MIT
#include "rendezvous/by_step.h"

#include <stdlib.h>

/* Looking at two for each new step keeps about as many spare as there are in use. */
#define GROUPS_TRIED 2

struct group {
	struct ferry_hash_node node;
	struct ferry_list link, members;
	uint64_t step;
};

void ferry_by_step_init(struct ferry_by_step *by_step)
{
	ferry_list_init(&by_step->groups);
}

void ferry_by_step_clear(struct ferry_by_step *by_step)
{
	while (!ferry_list_empty(&by_step->groups))
		free(ferry_list_pop(&by_step->groups, struct group, link));
	ferry_hash_clear(&by_step->table);
	by_step->last_list = NULL;
}

static struct group *find(struct ferry_by_step *by_step, uint64_t step)
{
	return ferry_hash_find_number(&by_step->table, step, struct group, node);
}

static struct group *get_empty(struct ferry_by_step *by_step)
{
	struct group *group;

	for (int i = 0; i < GROUPS_TRIED && !ferry_list_empty(&by_step->groups); i++) {
		group = container_of(by_step->groups.next, struct group, link);
		ferry_list_move(&by_step->groups, &group->link);
		if (ferry_list_empty(&group->members)) {
			ferry_hash_remove(&by_step->table, &group->node);
			return group;
		}
	}
	group = malloc(sizeof(*group));
	if (group) {
		ferry_list_init(&group->members);
		ferry_list_append(&by_step->groups, &group->link);
	}
	return group;
}

struct ferry_list *ferry_step_list_find(struct ferry_by_step *by_step, uint64_t step)
{
	struct group *group = find(by_step, step);

	if (likely(group))
		return &group->members;
	group = get_empty(by_step);
	if (!group)
		return NULL;
	group->step = step;
	ferry_hash_add(&by_step->table, &group->node, ferry_hash_number(step));
	return &group->members;
}

uint64_t ferry_step_of_list(struct ferry_list *list)
{
	return container_of(list, struct group, members)->step;
}

struct ferry_list *ferry_step_list_after(struct ferry_by_step *by_step, const uint64_t *step,
					 struct ferry_list *list)
{
	struct group *group = list ? container_of(list, struct group, members) : NULL;

	if (step)
		group = group ? NULL : find(by_step, *step);
	else
		group = ferry_list_entry_at(group ? group->link.next : by_step->groups.next,
					    &by_step->groups, group, link);
	return group ? &group->members : NULL;
}
