// SPDX-License-Identifier: MIT
/* An exposure's life. */
#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "base/options.h"
#include "publish/access.h"

_Static_assert(sizeof(struct ferry_token) == sizeof(struct ferry_wire_token),
	       "a token is copied whole");

static struct ferry_publication *exposure_of(struct ferry_op *op)
{
	return container_of(op, struct ferry_publication, op);
}

/* The caller has a hold on the exposure. */
static void visit_writers(struct ferry_publication *exposure,
			  void (*visit)(struct ferry_fetch *writer,
					const struct ferry_status *cause),
			  const struct ferry_status *cause)
{
	struct ferry_list left = FERRY_LIST_INIT(left);
	struct ferry_fetch *writer;

	ferry_list_splice(&left, &exposure->writers);
	while ((writer = ferry_list_first(&left, struct ferry_fetch, in_exposure))) {
		ferry_list_move(&exposure->writers, &writer->in_exposure);
		visit(writer, cause);
	}
}

static void resume_writer(struct ferry_fetch *writer, const struct ferry_status *unused)
{
	ferry_fetch_resume(writer);
}

static void start(struct ferry_op *op)
{
	ferry_op_hold(op);
	ferry_serve_readers(exposure_of(op));
	visit_writers(exposure_of(op), resume_writer, NULL);
	ferry_op_unhold(op);
}

static void stop_writer(struct ferry_fetch *writer, const struct ferry_status *cause)
{
	ferry_op_stop(&writer->incoming.op, cause);
}

static void stop(struct ferry_op *op, const struct ferry_status *cause)
{
	struct ferry_publication *exposure = exposure_of(op);
	struct ferry_status revoked;

	ferry_fail(&revoked, FERRY_ABORTED, "the token was revoked: %s", cause->message);
	ferry_hash_remove(&exposure->publisher->exposures, &exposure->by_token);
	ferry_stop_readers(exposure, &revoked);
	visit_writers(exposure, stop_writer, &revoked);
}

static const struct ferry_op_kind kind = {
	.verb = "exposing",
	.preposition = "",
	.nobody = "",
	.key_noun = "token",
	.max_key_length = FERRY_MAX_KEY_LENGTH,
	.sends = true,
	.flags = FERRY_OP_READABLE | FERRY_OP_WRITABLE,
	.start = start,
	.stop = stop,
	.finish = ferry_publication_finish,
	.expire = ferry_publication_end_lease,
};

static enum ferry_code check(const struct ferry_op_options *options, struct ferry_status *why)
{
	if (!(options->flags & kind.flags))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it has neither FERRY_OP_READABLE nor FERRY_OP_WRITABLE");
	if (options->step || options->path || options->note_bytes || options->blocks)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "an exposure takes no step, path, note or blocks");
	return FERRY_OK;
}

static enum ferry_code post(struct ferry_publisher *publisher,
			    const struct ferry_op_options *options,
			    const struct ferry_wire_token *token, struct ferry_op **handle,
			    struct ferry_status *why)
{
	const struct ferry_exposure_name name = ferry_exposure_name(token);
	struct ferry_request request = {
		&kind, &publisher->publications, NULL, name.text, NULL, options, handle
	};
	struct ferry_publication *exposure;
	struct ferry_op_options room;
	struct ferry_op *op;
	enum ferry_code code = ferry_request_enter(&request, &room, &op, why);

	if (code)
		return code;
	op->entry.header.version = 1;
	ferry_engine_unlock(op->engine);
	code = ferry_data_hold(&op->data, options->flags & FERRY_OP_WRITABLE, why);
	ferry_engine_lock(op->engine);
	code = code ?: ferry_publication_begin(publisher, op, &request, why);
	if (code)
		return ferry_request_leave(&request, op, code, why);
	exposure = exposure_of(op);
	exposure->token = *token;
	ferry_list_init(&exposure->writers);
	ferry_hash_add(&publisher->exposures, &exposure->by_token, ferry_hash_number(token->id));
	ferry_op_take_turn(op, NULL);
	return ferry_request_leave(&request, op, FERRY_OK, why);
}

enum ferry_code ferry_publisher_expose(struct ferry_publisher *publisher,
				       const struct ferry_tensor *memory,
				       const struct ferry_op_options *given,
				       struct ferry_token *made, struct ferry_op **handle,
				       struct ferry_status *why)
{
	struct ferry_wire_token token = { ++publisher->last_exposure };
	struct ferry_bundle *bundle = NULL;
	struct ferry_op_options options;
	enum ferry_code code = ferry_engine_check_process(publisher->ops->engine, why);

	code = code  ?:
		       ferry_options_read(&options, sizeof(options), given, "ferry_op_options",
					  why);
	code = code ?: check(&options, why);
	code = code ?: ferry_access_memory(memory, options.bundle, 0, &bundle, why);
	if (!code && getrandom(token.secret, sizeof(token.secret), 0) < 0)
		code = ferry_fail_errno(why, errno, "getrandom");
	options.size = sizeof(options);
	options.bundle = bundle;
	code = ferry_while(code, why, "exposing") ?: post(publisher, &options, &token, handle, why);
	ferry_bundle_release(bundle);
	if (!code)
		memcpy(made, &token, sizeof(*made));
	return code;
}
