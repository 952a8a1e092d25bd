// SPDX-License-Identifier: GPL-2.0-only
#include "support/node/trainer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ROWS 64

struct row {
	atomic_bool is_written;
	char key[FERRY_STORE_TEXT_SIZE], value[FERRY_STORE_TEXT_SIZE];
};

struct board {
	atomic_uint count;
	struct row rows[ROWS], addresses[MAX_TRAINER_RANKS];
};

static void write_row(struct row *row, const char *key, const char *value)
{
	snprintf(row->key, sizeof(row->key), "%s", key);
	snprintf(row->value, sizeof(row->value), "%s", value);
	row->is_written = true;
}

static enum ferry_code put(const char *key, const char *value, uint64_t timeout_ns, void *context,
			   struct ferry_status *why)
{
	struct board *board = context;
	unsigned int index = board->count++;

	if (index >= ROWS)
		abort();
	write_row(&board->rows[index], key, value);
	return FERRY_OK;
}

static enum ferry_code get(const char *key, char *value, uint64_t timeout_ns, void *context,
			   struct ferry_status *why)
{
	struct board *board = context;

	for (unsigned int i = board->count; i--;) {
		if (board->rows[i].is_written && !strcmp(board->rows[i].key, key)) {
			memcpy(value, board->rows[i].value, FERRY_STORE_TEXT_SIZE);
			return FERRY_OK;
		}
	}
	return FERRY_NOT_FOUND;
}

void trainer_init(struct trainer *trainer, uint32_t size, enum ferry_transport transport)
{
	*trainer = (struct trainer){ size, *NODE_OPTIONS(.transport = transport),
				     mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE,
					  MAP_SHARED | MAP_ANONYMOUS, -1, 0) };
	if (trainer->board == MAP_FAILED)
		abort();
	for (uint32_t i = 0; i < size; i++)
		trainer->ranks[i].timeout_ns = PATIENCE_NS;
}

enum ferry_code trainer_join(struct trainer *trainer, uint32_t rank)
{
	const struct ferry_store store = { sizeof(store),
					   rank,
					   trainer->size,
					   FERRY_STORE_ONE_HOST,
					   .put = put,
					   .get = get,
					   .context = trainer->board };
	const struct ferry_job_options options = { sizeof(options), .node = &trainer->node,
						   .store = &store };
	struct ferry_job **job = &trainer->ranks[rank].job;
	enum ferry_code code = ferry_job_join(&options, PATIENCE_NS, job, &last);

	if (!code)
		write_row(&trainer->board->addresses[rank], "",
			  ferry_node_address(ferry_job_node(*job)));
	return code;
}

enum ferry_code trainer_open(struct trainer *trainer, uint32_t size, enum ferry_transport transport)
{
	enum ferry_code code = FERRY_OK;

	trainer_init(trainer, size, transport);
	for (uint32_t i = 0; !code && i < size; i++)
		code = trainer_join(trainer, i);
	return code;
}

void trainer_close(struct trainer *trainer)
{
	for (uint32_t i = 0; i < trainer->size; i++) {
		ferry_job_close(trainer->ranks[i].job);
		share_release(&trainer->ranks[i].share);
	}
	if (trainer->board)
		munmap(trainer->board, sizeof(struct board));
	*trainer = (struct trainer){ 0 };
}

const char *trainer_address(const struct trainer *trainer, uint32_t rank)
{
	const struct row *row = &trainer->board->addresses[rank];

	return in_time(row->is_written) ? row->value : "";
}

void trainer_shard(struct trainer *trainer, struct piece whole, uint32_t axis, uint32_t parts)
{
	for (uint32_t i = 0; i < trainer->size; i++)
		share_add(&trainer->ranks[i].share,
			  parts > 1 ? part_of(whole, axis, i % parts, parts) : whole);
}

static void *run_rank(void *argument)
{
	struct rank *rank = argument;
	struct ferry_op_options options = rank->options;

	options.size = sizeof(options);
	options.bundle = rank->share.bundle;
	rank->op = NULL;
	rank->code = ferry_job_publish(rank->job, "w", rank->version, rank->share.places, &options,
				       rank->timeout_ns, &rank->op, &rank->why);
	return NULL;
}

void rank_start(struct rank *rank, uint64_t version)
{
	rank->version = version;
	if (share_make(&rank->share, version) ||
	    pthread_create(&rank->thread, NULL, run_rank, rank))
		abort();
}

enum ferry_code rank_finish(struct rank *rank)
{
	pthread_join(rank->thread, NULL);
	if (rank->code)
		last = rank->why;
	return rank->code;
}

enum ferry_code trainer_publish(struct trainer *trainer, uint64_t version)
{
	enum ferry_code code = FERRY_OK;

	for (uint32_t i = 0; i < trainer->size; i++)
		rank_start(&trainer->ranks[i], version);
	for (uint32_t i = trainer->size; i--;)
		code = rank_finish(&trainer->ranks[i]) ?: code;
	return code;
}

void trainer_withdraw(struct trainer *trainer)
{
	for (uint32_t i = 0; i < trainer->size; i++)
		ferry_op_cancel(trainer->ranks[i].op);
}

#define TENSOR_A WHOLE("a", 255, 8190)
#define TENSOR_B WHOLE("b", 3, 101, 4000)

void trainer_add_model(struct trainer *trainer, uint32_t parts)
{
	trainer_shard(trainer, TENSOR_A, 0, parts);
	trainer_shard(trainer, TENSOR_B, 1, parts);
}

void share_add_model(struct share *share, uint32_t index, uint32_t parts)
{
	share_add(share, part_of(TENSOR_A, 1, index, parts));
	share_add(share, part_of(TENSOR_B, 2, index, parts));
}

enum ferry_code reader_open(struct reader *reader, const char *name, enum ferry_transport transport,
			    const char *address)
{
	if (node_open(&reader->node, name, NODE_OPTIONS(.transport = transport)) ||
	    ferry_node_connect(reader->node, address, PATIENCE_NS, &reader->peer, &last))
		return last.code;
	return share_make(&reader->share, 0);
}

void reader_close(struct reader *reader)
{
	ferry_relay_close(reader->relay);
	ferry_node_close(reader->node);
	share_release(&reader->share);
	reader->relay = NULL;
	reader->node = NULL;
}

struct ferry_op *reader_fetch(struct reader *reader, const struct ferry_selection *selection,
			      const struct ferry_op_options *options)
{
	const struct ferry_shard_options shards = { sizeof(shards),
						    reader->share.has_names ? NULL :
									      reader->share.places,
						    reader->relay, reader->flags };
	struct ferry_op_options own = options ? *options : *OPTIONS();
	struct ferry_op *op = NULL;

	own.bundle = reader->share.bundle;
	ferry_fetch_shards(reader->peer, "w", selection, &shards, &own, &op, &last);
	return op;
}

static bool count_question(void *context, size_t index)
{
	struct moment *moment = context;

	if (++moment->asked == moment->at)
		moment->act(moment->context);
	return true;
}

void share_watch(struct share *share, struct moment *moment)
{
	share->options.intact = count_question;
	share->options.context = moment;
}
