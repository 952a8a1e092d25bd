// SPDX-License-Identifier: MIT
/* Having a query's answer worked out, without the lock. */
#include "publish/query.h"

#include "publish/serve.h"

static void destroy(struct ferry_query *query, struct ferry_engine *engine)
{
	ferry_bundle_dispose(query->views, engine);
	ferry_writer_free(&query->reply);
	ferry_cause_free(query->failure);
	free(query->parcel);
	free(query);
}

static void work_out(struct ferry_offload *offload)
{
	struct ferry_query *query = container_of(offload, struct ferry_query, offload);
	struct ferry_status why;
	enum ferry_code code = query->publication->publisher->hooks->answer(query, &why);

	if (!code && query->reply.lacks_memory)
		code = ferry_fail_no_memory(&why, "an answer");
	if (code)
		query->failure = ferry_cause_keep(&why);
	query->reply_bytes = query->reply.size;
	query->reply_tensor =
		(struct ferry_tensor){ query->reply.bytes.data, .dtype = { FERRY_DTYPE_UINT, 8, 1 },
				       1, &query->reply_bytes };
}

static void finish(struct ferry_offload *offload)
{
	struct ferry_query *query = container_of(offload, struct ferry_query, offload);
	struct ferry_publication *publication = query->publication;
	struct ferry_status failure;

	query->is_running = false;
	if (query->failure)
		ferry_cause_tell(query->failure, &failure);
	if (query->served)
		query->worked_out(query->served, query->failure ? &failure : NULL);
	else
		destroy(query, publication->op.engine);
	ferry_publication_unhold(publication);
}

void ferry_query_begin(struct ferry_served_fetch *served,
		       void (*worked_out)(struct ferry_served_fetch *served,
					  const struct ferry_status *failure))
{
	struct ferry_op *published = &served->publication->op;
	struct ferry_query *query = NULL;
	struct ferry_status failure;

	if (!published->data.members || published->data.store || served->member != FERRY_NO_MEMBER)
		ferry_fail(
			&failure, FERRY_INVALID_ARGUMENT,
			"only a whole bundle is fetched in shards, through relays or atomically");
	else if (!(query = malloc(sizeof(*query))))
		ferry_fail_no_memory(&failure, "a query");
	if (!query) {
		worked_out(served, &failure);
		return;
	}
	*query =
		(struct ferry_query){ served->publication, { served->parcel, served->parcel_bytes },
				      .served = served,	   .worked_out = worked_out,
				      .is_running = true,  .parcel = served->parcel };
	served->parcel = NULL;
	served->query = query;
	ferry_op_hold(published);
	ferry_offload(&published->engine->blocking, &query->offload, work_out, finish);
}

void ferry_query_end(struct ferry_served_fetch *served)
{
	struct ferry_query *query = served->query;

	served->query = NULL;
	if (query && query->is_running)
		query->served = NULL;
	else if (query)
		destroy(query, served->fetches->publisher->ops->engine);
}
