// SPDX-License-Identifier: MIT
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_BUCKETS 64

uint64_t ferry_hash_bytes(const void *data, size_t length, uint64_t seed)
{
	uint64_t hash = ferry_hash_number(seed) + length, word;
	const unsigned char *bytes = data;

	for (; length >= sizeof(word); length -= sizeof(word), bytes += sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		hash = ferry_hash_number(hash ^ word);
	}
	for (word = 0; length; length--)
		word = word << 8 | *bytes++;
	return ferry_hash_number(ferry_hash_number(hash ^ word));
}

static void insert(struct ferry_hash *table, struct ferry_hash_node *node)
{
	struct ferry_hash_node **bucket = ferry_hash_bucket(table, node->hash);

	node->next = *bucket;
	*bucket = node;
}

static void grow(struct ferry_hash *table)
{
	size_t buckets = MAX(2 * (table->mask + 1), FIRST_BUCKETS);
	struct ferry_hash grown = { .mask = buckets - 1, .count = table->count };
	struct ferry_hash_node *node, *next;

	grown.buckets = calloc(buckets, sizeof(void *));
	if (!grown.buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		for (node = *ferry_hash_bucket(table, i); node; node = next) {
			next = node->next;
			insert(&grown, node);
		}
	}
	free(table->buckets);
	*table = grown;
}

void ferry_hash_add(struct ferry_hash *table, struct ferry_hash_node *node, uint64_t hash)
{
	if (2 * table->count > table->mask)
		grow(table);
	node->hash = hash;
	insert(table, node);
	table->count++;
}

void ferry_hash_remove(struct ferry_hash *table, struct ferry_hash_node *node)
{
	struct ferry_hash_node **at = ferry_hash_bucket(table, node->hash);

	while (*at != node)
		at = &(*at)->next;
	*at = node->next;
	table->count--;
}

void ferry_hash_clear(struct ferry_hash *table)
{
	free(table->buckets);
	*table = (struct ferry_hash){ 0 };
}
