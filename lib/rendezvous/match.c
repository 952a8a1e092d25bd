// SPDX-License-Identifier: MIT
#include "rendezvous/match.h"

#include <string.h>

bool ferry_entry_set_form(struct ferry_entry *entry, const struct ferry_label *label)
{
	const struct ferry_tensor *form = &label->tensor;
	struct ferry_tensor *tensor = &entry->label.tensor;
	int64_t *shape;

	if (!ferry_bytes_fit(&entry->shape, form->rank * sizeof(*shape)))
		return false;
	shape = entry->shape.data;
	for (uint32_t i = 0; i < form->rank; i++)
		shape[i] = form->shape[i];
	tensor->dtype = form->dtype;
	tensor->rank = form->rank;
	tensor->shape = shape;
	tensor->strides = NULL;
	tensor->flags = form->flags;
	entry->label.bytes = label->bytes;
	return true;
}

bool ferry_entry_set_note(struct ferry_entry *entry, const struct ferry_label *label)
{
	if (!label->note_bytes)
		return true;
	if (!ferry_bytes_fit(&entry->note, label->note_bytes))
		return false;
	entry->label.note = memcpy(entry->note.data, label->note, label->note_bytes);
	entry->label.note_bytes = label->note_bytes;
	return true;
}

bool ferry_entry_set_key(struct ferry_entry *entry, const struct ferry_label *label)
{
	char *key;

	if (!ferry_bytes_fit(&entry->key, label->key_length + 1))
		return false;
	key = memcpy(entry->key.data, label->key, label->key_length);
	key[label->key_length] = '\0';
	entry->label.key = key;
	entry->label.key_length = label->key_length;
	entry->label.hash = label->hash;
	return true;
}

bool ferry_entry_set(struct ferry_entry *entry, const struct ferry_label *label)
{
	entry->label = *label;
	return ferry_entry_set_key(entry, label) && ferry_entry_set_form(entry, label) &&
	       ferry_entry_set_note(entry, label);
}

void ferry_entry_destroy(struct ferry_entry *entry)
{
	ferry_bytes_free(&entry->key);
	ferry_bytes_free(&entry->shape);
	ferry_bytes_free(&entry->note);
}

struct ferry_entry *ferry_match_first(struct ferry_hash *table, const struct ferry_label *label)
{
	struct ferry_hash_node *node = NULL;

	while ((node = ferry_hash_find(table, label->hash, node))) {
		struct ferry_entry *entry = container_of(node, struct ferry_entry, node);

		if (entry->label.step == label->step &&
		    entry->label.key_length == label->key_length &&
		    !memcmp(entry->label.key, label->key, label->key_length))
			return entry;
	}
	return NULL;
}

static void put_first(struct ferry_hash *table, struct ferry_entry *entry)
{
	entry->place = FERRY_ENTRY_FIRST;
	ferry_hash_add(table, &entry->node, entry->label.hash);
}

void ferry_match_add(struct ferry_hash *table, struct ferry_entry *entry)
{
	struct ferry_entry *first = ferry_match_first(table, &entry->label);

	if (first) {
		entry->place = FERRY_ENTRY_BEHIND;
		ferry_list_append(&first->queue, &entry->queue);
	} else {
		ferry_list_init(&entry->queue);
		put_first(table, entry);
	}
}

void ferry_match_remove(struct ferry_hash *table, struct ferry_entry *entry)
{
	if (entry->place == FERRY_ENTRY_LOOSE)
		return;
	if (entry->place == FERRY_ENTRY_FIRST) {
		ferry_hash_remove(table, &entry->node);
		if (!ferry_list_empty(&entry->queue))
			put_first(table,
				  container_of(entry->queue.next, struct ferry_entry, queue));
	}
	ferry_list_remove(&entry->queue);
	entry->place = FERRY_ENTRY_LOOSE;
}
