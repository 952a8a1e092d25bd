/* SPDX-License-Identifier: MIT */
/* The record of an executor's live buffers. It makes a second free harmless, and finds leaks. */
#ifndef FERRY_EXEC_LEDGER_H
#define FERRY_EXEC_LEDGER_H

#include <pthread.h>

#include "exec/platform.h"

struct ferry_ledger_entry {
	struct ferry_buffer buffer; /* its id is 0 while the entry is free */
	enum ferry_buffer_kind kind;
	uint32_t next_free;
	struct ferry_mapping *mappings; /* in reserved addresses; see vmm.c */
};

struct ferry_ledger {
	pthread_mutex_t lock;
	struct ferry_ledger_entry *entries;
	uint32_t capacity, first_free, live;
	uint64_t serial, held_bytes, peak_bytes, limit_bytes;
};

void ferry_ledger_init(struct ferry_ledger *ledger, uint64_t limit_bytes);
void ferry_ledger_destroy(struct ferry_ledger *ledger);

/* Refuses, before it is made, an allocation that would pass the limit. */
enum ferry_code ferry_ledger_admit(struct ferry_ledger *ledger, enum ferry_buffer_kind kind,
				   size_t bytes, struct ferry_status *why);

/* Sets @buffer's id. */
enum ferry_code ferry_ledger_add(struct ferry_ledger *ledger, enum ferry_buffer_kind kind,
				 struct ferry_buffer *buffer, struct ferry_status *why);

/* NULL unless @buffer is live. The caller holds the lock. */
struct ferry_ledger_entry *ferry_ledger_find(struct ferry_ledger *ledger,
					     struct ferry_buffer buffer);

/* Moves a live buffer's entry to @removed, if @kinds has the bit of its kind. */
bool ferry_ledger_remove(struct ferry_ledger *ledger, struct ferry_buffer buffer,
			 unsigned int kinds, struct ferry_ledger_entry *removed);

#endif
