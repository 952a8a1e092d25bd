/* SPDX-License-Identifier: MIT */
/* Labels, and tables that keep a queue for each step and key. No I/O, and the caller locks. */
#ifndef FERRY_RENDEZVOUS_MATCH_H
#define FERRY_RENDEZVOUS_MATCH_H

#include <ferry/tensor.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/list.h"

/* What names and describes a tensor. It owns nothing. */
struct ferry_label {
	uint64_t step;
	const char *key; /* terminated only in an entry */
	size_t key_length;
	uint64_t hash; /* of step and key */
	struct ferry_tensor tensor;
	size_t bytes;
	const void *note;
	size_t note_bytes;
	uint64_t version; /* of what is published. A send that has one answers the fetch @step. */
};

static inline void ferry_label_hash(struct ferry_label *label)
{
	label->hash = ferry_hash_bytes(label->key, label->key_length, label->step);
}

/* How many bytes of its key a message shows. They end with a whole character. */
int ferry_label_shown(const struct ferry_label *label);

/* A label with its own key, shape and note, which can wait in a table. All zeros to begin with. */
struct ferry_entry {
	struct ferry_label label;
	struct ferry_bytes key, shape, note;
	/* Only the first of a queue is in the hash table, so a long queue slows no other key. */
	enum {
		FERRY_ENTRY_LOOSE,
		FERRY_ENTRY_FIRST,
		FERRY_ENTRY_BEHIND
	} place;
	struct ferry_hash_node node;
	struct ferry_list queue;
};

/* Each returns false if there is no memory. */
bool ferry_entry_set(struct ferry_entry *entry, const struct ferry_label *label);
/* Takes over a type, shape and deadness, and keeps the entry's data and device. */
bool ferry_entry_set_form(struct ferry_entry *entry, const struct ferry_label *label);

bool ferry_entry_set_key(struct ferry_entry *entry, const struct ferry_label *label);
bool ferry_entry_set_note(struct ferry_entry *entry, const struct ferry_label *label);

void ferry_entry_destroy(struct ferry_entry *entry);

/* The oldest entry with this step and key, or NULL. */
static inline struct ferry_entry *ferry_match_first(struct ferry_hash *table,
						    const struct ferry_label *label)
{
	struct ferry_hash_node *node = NULL;

	while ((node = ferry_hash_find(table, label->hash, node))) {
		struct ferry_entry *entry = container_of(node, struct ferry_entry, node);

		if (entry->label.step == label->step &&
		    entry->label.key_length == label->key_length &&
		    ferry_same_short(entry->label.key, label->key, label->key_length))
			return entry;
	}
	return NULL;
}

/* The one behind @entry in the queue that @first heads, or NULL. */
static inline struct ferry_entry *ferry_match_next(struct ferry_entry *first,
						   struct ferry_entry *entry)
{
	struct ferry_entry *next = container_of(entry->queue.next, struct ferry_entry, queue);

	return next == first ? NULL : next;
}

static inline void ferry_match_add(struct ferry_hash *table, struct ferry_entry *entry)
{
	struct ferry_entry *first = ferry_match_first(table, &entry->label);

	entry->place = first ? FERRY_ENTRY_BEHIND : FERRY_ENTRY_FIRST;
	if (first) {
		ferry_list_append(&first->queue, &entry->queue);
	} else {
		ferry_list_init(&entry->queue);
		ferry_hash_add(table, &entry->node, entry->label.hash);
	}
}

/* Adds @entry in front of @later, which is in its queue; or at the end if that is NULL. */
void ferry_match_insert(struct ferry_hash *table, struct ferry_entry *entry,
			struct ferry_entry *later);

/* Accepts an entry that is in no table. */
static inline void ferry_match_remove(struct ferry_hash *table, struct ferry_entry *entry)
{
	struct ferry_entry *next;

	if (entry->place == FERRY_ENTRY_LOOSE)
		return;
	if (entry->place == FERRY_ENTRY_FIRST) {
		next = ferry_match_next(entry, entry);
		if (next) {
			next->place = FERRY_ENTRY_FIRST;
			ferry_hash_replace(table, &entry->node, &next->node);
		} else {
			ferry_hash_remove(table, &entry->node);
		}
	}
	ferry_list_remove(&entry->queue);
	entry->place = FERRY_ENTRY_LOOSE;
}

#endif
