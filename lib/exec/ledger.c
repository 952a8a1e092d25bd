// SPDX-License-Identifier: MIT
/* A buffer's id is its entry's index under a serial number, so each step takes constant time. */
#include "exec/ledger.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/status.h"

#define INDEX_BITS 24
#define MAX_ENTRIES (1u << INDEX_BITS)

void ferry_ledger_init(struct ferry_ledger *ledger, uint64_t limit_bytes)
{
	*ledger = (struct ferry_ledger){ .limit_bytes = limit_bytes };
	pthread_mutex_init(&ledger->lock, NULL);
}

void ferry_ledger_destroy(struct ferry_ledger *ledger)
{
	pthread_mutex_destroy(&ledger->lock);
	free(ledger->entries);
}

static size_t charge(enum ferry_buffer_kind kind, size_t bytes)
{
	bool on_device = kind == FERRY_BUFFER_DEVICE || kind == FERRY_BUFFER_MANAGED ||
			 kind == FERRY_BUFFER_POOL;

	return on_device ? bytes : 0;
}

static enum ferry_code check_limit(const struct ferry_ledger *ledger, size_t bytes,
				   struct ferry_status *why)
{
	if (!ledger->limit_bytes || bytes <= ledger->limit_bytes - ledger->held_bytes)
		return FERRY_OK;
	return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
			  "the executor's limit is %" PRIu64 " bytes, and it holds %" PRIu64,
			  ledger->limit_bytes, ledger->held_bytes);
}

enum ferry_code ferry_ledger_admit(struct ferry_ledger *ledger, enum ferry_buffer_kind kind,
				   size_t bytes, struct ferry_status *why)
{
	enum ferry_code code;

	if (bytes > PTRDIFF_MAX)
		return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED, "no device has that much memory");
	if (!ledger->limit_bytes)
		return FERRY_OK;
	pthread_mutex_lock(&ledger->lock);
	code = check_limit(ledger, charge(kind, bytes), why);
	pthread_mutex_unlock(&ledger->lock);
	return code;
}

static enum ferry_code grow(struct ferry_ledger *ledger, struct ferry_status *why)
{
	uint32_t capacity = MAX(2 * ledger->capacity, 64);
	struct ferry_ledger_entry *entries;

	if (capacity > MAX_ENTRIES)
		return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
				  "an executor holds at most %u buffers", MAX_ENTRIES);
	entries = reallocarray(ledger->entries, capacity, sizeof(*entries));
	if (!entries)
		return ferry_fail_no_memory(why, "the record of buffers");
	for (uint32_t i = ledger->capacity; i < capacity; i++)
		entries[i] = (struct ferry_ledger_entry){ .next_free = i + 1 };
	ledger->entries = entries;
	ledger->capacity = capacity;
	return FERRY_OK;
}

enum ferry_code ferry_ledger_add(struct ferry_ledger *ledger, enum ferry_buffer_kind kind,
				 struct ferry_buffer *buffer, struct ferry_status *why)
{
	enum ferry_code code;

	pthread_mutex_lock(&ledger->lock);
	code = check_limit(ledger, charge(kind, buffer->bytes), why);
	if (!code && ledger->first_free == ledger->capacity)
		code = grow(ledger, why);
	if (!code) {
		struct ferry_ledger_entry *entry = &ledger->entries[ledger->first_free];

		/* The serial is odd, so that no id is 0. */
		buffer->id = (2 * ledger->serial++ + 1) << INDEX_BITS | ledger->first_free;
		ledger->first_free = entry->next_free;
		*entry = (struct ferry_ledger_entry){ *buffer, kind };
		ledger->live++;
		ledger->held_bytes += charge(kind, buffer->bytes);
		ledger->peak_bytes = MAX(ledger->peak_bytes, ledger->held_bytes);
	}
	pthread_mutex_unlock(&ledger->lock);
	return code;
}

struct ferry_ledger_entry *ferry_ledger_find(struct ferry_ledger *ledger,
					     struct ferry_buffer buffer)
{
	uint32_t index = buffer.id % MAX_ENTRIES;
	struct ferry_ledger_entry *entry;

	if (!buffer.id || index >= ledger->capacity)
		return NULL;
	entry = &ledger->entries[index];
	return entry->buffer.id == buffer.id && entry->buffer.data == buffer.data ? entry : NULL;
}

bool ferry_ledger_remove(struct ferry_ledger *ledger, struct ferry_buffer buffer,
			 unsigned int kinds, struct ferry_ledger_entry *removed)
{
	struct ferry_ledger_entry *entry;
	bool found;

	pthread_mutex_lock(&ledger->lock);
	entry = ferry_ledger_find(ledger, buffer);
	found = entry && (kinds & 1u << entry->kind);
	if (found) {
		*removed = *entry;
		ledger->live--;
		ledger->held_bytes -= charge(entry->kind, entry->buffer.bytes);
		entry->buffer.id = 0;
		entry->next_free = ledger->first_free;
		ledger->first_free = entry - ledger->entries;
	}
	pthread_mutex_unlock(&ledger->lock);
	return found;
}
