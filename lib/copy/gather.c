// SPDX-License-Identifier: MIT
#include "copy/gather.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/status.h"
#include "exec/interop.h"
#include "memory/region.h"
#include "copy/gather_plan.h"

/* So few blocks fill the bus to the host, and leave the rest of the GPU to other kernels. */
#define BLOCKS_ACROSS_BUS 128
#define SMALLEST_TABLE_BYTES (64 * KIB)

void ferry_gatherer_init(struct ferry_gatherer *gatherer, struct ferry_executor *executor)
{
	*gatherer = (struct ferry_gatherer){ executor };
	ferry_list_init(&gatherer->spare_tables);
	ferry_list_init(&gatherer->spoiled_tables);
}

void ferry_gather_table_free(struct ferry_gather_table *table)
{
	ferry_buffer_free(table->executor, table->buffer);
	ferry_buffer_free(table->executor, table->twin);
	free(table);
}

struct ferry_gather_table *ferry_gatherer_take_idle(struct ferry_gatherer *gatherer, uint64_t now)
{
	struct ferry_gather_table *table =
		ferry_list_pop(&gatherer->spoiled_tables, struct ferry_gather_table, link);

	if (table)
		return table;
	ferry_list_for_each(table, &gatherer->spare_tables, link) {
		if (!table->idle_since) {
			table->idle_since = now;
		} else if (ferry_time_add(table->idle_since, ferry_cache_idle_timeout_ns()) <=
			   now) {
			ferry_list_remove(&table->link);
			break;
		}
	}
	return table;
}

void ferry_gatherer_destroy(struct ferry_gatherer *gatherer)
{
	struct ferry_gather_table *table;

	ferry_list_splice(&gatherer->spare_tables, &gatherer->spoiled_tables);
	while ((table = ferry_list_pop(&gatherer->spare_tables, struct ferry_gather_table, link)))
		ferry_gather_table_free(table);
	ferry_program_unload(gatherer->program);
}

static size_t table_size(size_t bytes)
{
	size_t size = SMALLEST_TABLE_BYTES;

	while (size < bytes)
		size *= 2;
	return size;
}

static struct ferry_gather_table *find_spare(struct ferry_gatherer *gatherer, size_t bytes,
					     bool is_for_jobs)
{
	size_t size = table_size(bytes);
	struct ferry_gather_table *table;

	ferry_list_for_each(table, &gatherer->spare_tables, link)
		if (table->buffer.bytes == size && table->is_for_jobs == is_for_jobs)
			break;
	return table;
}

enum ferry_code ferry_gather_table_get(struct ferry_gatherer *gatherer, size_t bytes,
				       bool is_for_jobs, struct ferry_gather_table **found,
				       struct ferry_status *why)
{
	struct ferry_gather_table *table = find_spare(gatherer, bytes, is_for_jobs);
	enum ferry_code code;

	if (table) {
		ferry_list_remove(&table->link);
		*found = table;
		return FERRY_OK;
	}
	table = calloc(1, sizeof(*table));
	if (!table)
		return ferry_fail_no_memory(why, "a kernel's jobs");
	table->executor = gatherer->executor;
	code = ferry_buffer_alloc(table->executor, FERRY_SPACE_PINNED, table_size(bytes),
				  &table->buffer, why);
	if (code) {
		free(table);
		return code;
	}
	table->is_for_jobs = is_for_jobs;
	if (is_for_jobs)
		ferry_buffer_alloc(table->executor, FERRY_SPACE_DEVICE, table_size(bytes),
				   &table->twin, NULL);
	*found = table;
	return FERRY_OK;
}

void ferry_gather_table_put(struct ferry_gatherer *gatherer, struct ferry_gather_table *table)
{
	if (!table)
		return;
	table->idle_since = 0;
	ferry_list_prepend(&gatherer->spare_tables, &table->link);
}

enum ferry_code ferry_gatherer_load(struct ferry_gatherer *gatherer, struct ferry_status *why)
{
	const struct ferry_image image = { sizeof(image), .data = ferry_gather_ptx,
					   .path = FERRY_GATHER_KERNEL };
	enum ferry_code code = FERRY_OK;

	if (!gatherer->program)
		code = ferry_program_load(gatherer->executor, &image, 1, &gatherer->program, why);
	return code ? code :
		      ferry_program_kernel(gatherer->program, FERRY_GATHER_KERNEL,
					   &gatherer->kernel, why);
}

size_t ferry_gatherer_lacks(struct ferry_gatherer *gatherer, const struct ferry_copy *copy)
{
	size_t bytes = ferry_gather_plan_bytes(copy);

	return find_spare(gatherer, bytes, true) ? 0 : bytes;
}

static enum ferry_code launch(struct ferry_gatherer *gatherer, struct ferry_stream *stream,
			      const struct ferry_copy *copy, struct ferry_gather_table *table,
			      struct ferry_status *why)
{
	struct ferry_gather_work work;
	const struct ferry_argument argument = FERRY_ARGUMENT(work);
	struct ferry_launch shape = { sizeof(shape), .block = { FERRY_GATHER_THREADS },
				      .arguments = &argument, .count = 1 };
	size_t upload_bytes = 0;
	enum ferry_code code = ferry_gather_plan(copy, table, &work, &upload_bytes, why);

	if (!code && table->twin.data)
		code = ferry_gpu_copy(stream, FERRY_TO_DEVICE, table->twin.data, table->buffer.data,
				      upload_bytes, why);
	if (code)
		return code;
	shape.grid.x =
		copy->to_gpu && copy->from_gpu ? work.tiles : MIN(work.tiles, BLOCKS_ACROSS_BUS);
	code = ferry_gpu_launch(gatherer->kernel, stream, &shape, why);
	if (!code)
		ferry_count(FERRY_COUNTER_GATHER_KERNELS, 1);
	return code;
}

enum ferry_code ferry_gather_launch(struct ferry_gatherer *gatherer, struct ferry_stream *stream,
				    const struct ferry_copy *copy,
				    struct ferry_gather_table **table, struct ferry_status *why)
{
	enum ferry_code code = gatherer->kernel ? FERRY_OK : ferry_gatherer_load(gatherer, why);

	*table = NULL;
	code = code  ?:
		       ferry_gather_table_get(gatherer, ferry_gather_plan_bytes(copy), true, table,
					      why);
	code = code ?: launch(gatherer, stream, copy, *table, why);
	/* If its upload may be queued, that could land on the jobs of another stream's kernel. */
	if (code && *table) {
		ferry_list_append(&gatherer->spoiled_tables, &(*table)->link);
		*table = NULL;
	}
	return code;
}

size_t ferry_gather_landed(struct ferry_gather_table *table)
{
	while (table->flags && table->jobs_done < table->job_count &&
	       atomic_load_explicit(&table->flags[table->jobs_done], memory_order_acquire))
		table->jobs_done++;
	return table->jobs_done ? table->job_ends[table->jobs_done - 1] : 0;
}
