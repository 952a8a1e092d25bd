// SPDX-License-Identifier: MIT
#include "rendezvous/match.h"

#include <string.h>

#define KEY_SHOWN 200

int ferry_label_shown(const struct ferry_label *label)
{
	int shown = MIN(label->key_length, KEY_SHOWN);

	while (shown && (size_t)shown < label->key_length && (label->key[shown] & 0xc0) == 0x80)
		shown--;
	return shown;
}

void ferry_match_insert(struct ferry_hash *table, struct ferry_entry *entry,
			struct ferry_entry *later)
{
	if (!later) {
		ferry_match_add(table, entry);
		return;
	}
	ferry_list_append(&later->queue, &entry->queue);
	entry->place = later->place;
	if (later->place == FERRY_ENTRY_FIRST)
		ferry_hash_replace(table, &later->node, &entry->node);
	later->place = FERRY_ENTRY_BEHIND;
}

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
