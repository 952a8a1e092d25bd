// SPDX-License-Identifier: MIT
/* Posting an operation of any kind. */
#include "core.h"

/* As Verb in _transfer.py. */
enum verb {
	SEND,
	SEND_DEAD,
	WRITE,
	RECV,
	FETCH,
	BORROW,
	READ,
	RECV_ANY,
	PUBLISH,
	EXPOSE,
	PUBLISH_SHARDS,
};

struct request {
	enum verb verb;
	const char *key;
	struct ferry_tensor *tensor;
	struct view view;
	PyObject *buffer, *guard, *given_blocks;
	struct ferry_op_options options;
	struct ferry_blocks blocks;
	struct ferry_selection selection;
	struct ferry_shard_options shards; /* its size is 0 in an ordinary fetch */
	uint64_t agreement_ns;
	struct ferry_ranges ranges;
	struct ferry_token *token;
	int64_t start[FERRY_MAX_RANK], length[FERRY_MAX_RANK];
};

static int to_table(PyObject *object, struct ferry_blocks *blocks)
{
	PyObject *given = PyObject_GetAttrString(object, "view");
	struct view view;
	int is_read = given && to_view(given, &view);

	Py_XDECREF(given);
	if (is_read) {
		blocks->table = view.tensor.data;
		blocks->table_bits = view.tensor.dtype.bits;
		blocks->count = view.tensor.rank ? view.shape[0] : 0;
	}
	return is_read;
}

int to_blocks(PyObject *object, struct ferry_blocks *blocks)
{
	PyObject *indices;

	*blocks = (struct ferry_blocks){ sizeof(*blocks) };
	if (!PyArg_ParseTuple(object, "iO", &blocks->axis, &indices))
		return 0;
	if (!PyBytes_Check(indices))
		return to_table(indices, blocks);
	blocks->indices = (const int64_t *)PyBytes_AsString(indices);
	blocks->count = PyBytes_Size(indices) / sizeof(*blocks->indices);
	return 1;
}

static int to_own_blocks(PyObject *object, void *result)
{
	struct request *request = result;

	request->given_blocks = object;
	request->options.blocks = object == Py_None ? NULL : &request->blocks;
	return object == Py_None || to_blocks(object, &request->blocks);
}

static int to_source_blocks(PyObject *object, struct ferry_selection *selection)
{
	PyObject *positions;

	selection->flags |= FERRY_SELECT_BLOCKS;
	if (!PyArg_ParseTuple(object, "nLLO", &selection->axis, &selection->first_block,
			      &selection->block_count, &positions))
		return 0;
	if (positions != Py_None)
		selection->positions = (const int64_t *)PyBytes_AsString(positions);
	return positions == Py_None || selection->positions;
}

static int to_shard_options(PyObject *object, struct ferry_shard_options *shards)
{
	*shards = (struct ferry_shard_options){ sizeof(*shards) };
	return PyArg_ParseTuple(object, "O&O&O&", to_places, &shards->places, to_relay,
				&shards->relay, to_uint64, &shards->flags);
}

static int to_ranges(PyObject *object, struct ferry_ranges *ranges)
{
	Py_ssize_t token_bytes, bytes;
	const char *token;

	*ranges = (struct ferry_ranges){ sizeof(*ranges) };
	if (!PyArg_ParseTuple(object, "y#y#z", &token, &token_bytes, &ranges->ranges, &bytes,
			      &ranges->notify))
		return 0;
	if (token_bytes != sizeof(ranges->token))
		return PyErr_BadArgument();
	memcpy(&ranges->token, token, sizeof(ranges->token));
	ranges->count = bytes / sizeof(*ranges->ranges);
	return 1;
}

static int to_token_place(PyObject *object, struct ferry_token **token)
{
	if (!PyByteArray_Check(object) || PyByteArray_Size(object) != sizeof(**token))
		return PyErr_BadArgument();
	*token = (struct ferry_token *)PyByteArray_AsString(object);
	return 1;
}

static int to_selection(PyObject *object, void *result)
{
	struct request *request = result;
	struct ferry_selection *selection = &request->selection;
	PyObject *start, *length, *blocks = Py_None, *shards = Py_None;

	if (request->verb == READ || request->verb == WRITE)
		return to_ranges(object, &request->ranges);
	if (request->verb == EXPOSE)
		return to_token_place(object, &request->token);
	*selection = (struct ferry_selection){ sizeof(*selection), .start = request->start,
					       .length = request->length };
	request->shards.size = 0;
	if (object == Py_None)
		return 1;
	if (request->verb == PUBLISH_SHARDS)
		return PyArg_ParseTuple(object, "O&O&O&", to_uint64, &selection->version, to_places,
					&request->shards.places, to_uint64, &request->agreement_ns);
	return PyArg_ParseTuple(object, "O&iOO|OO", to_uint64, &selection->version,
				&selection->flags, &start, &length, &blocks, &shards) &&
	       (shards == Py_None || to_shard_options(shards, &request->shards)) &&
	       (blocks == Py_None || to_source_blocks(blocks, selection)) &&
	       to_indices(start, request->start, &selection->rank) &&
	       to_indices(length, request->length, &selection->rank);
}

static int to_operand(PyObject *object, void *result)
{
	struct request *request = result;

	request->options.bundle = bundle_of(object);
	request->buffer = request->options.bundle ? object : NULL;
	request->tensor = NULL;
	if (object == Py_None || request->options.bundle)
		return 1;
	if (!to_view(object, &request->view))
		return 0;
	request->tensor = &request->view.tensor;
	request->buffer = request->view.owner;
	if (request->verb == SEND_DEAD)
		request->tensor->flags = FERRY_TENSOR_DEAD;
	return 1;
}

static enum ferry_code call(const struct request *request, const struct node_object *own,
			    struct ferry_peer *peer, struct ferry_op **op, struct ferry_status *why)
{
	const struct ferry_selection *selection = &request->selection;
	const struct ferry_op_options *options = &request->options;
	const struct ferry_tensor *tensor = request->tensor;
	struct ferry_node *node = own->node;
	const char *key = request->key;

	switch (request->verb) {
	case RECV:
		return ferry_recv(peer, key, tensor, options, op, why);
	case FETCH:
		if (request->shards.size)
			return ferry_fetch_shards(peer, key, selection, &request->shards, options,
						  op, why);
		return ferry_fetch(peer, key, selection, tensor, options, op, why);
	case BORROW:
		return ferry_borrow(peer, key, selection, options, op, why);
	case READ:
		return ferry_read(peer, &request->ranges, tensor, options, op, why);
	case WRITE:
		return ferry_write(peer, &request->ranges, tensor, options, op, why);
	case EXPOSE:
		return ferry_expose(node, tensor, options, request->token, op, why);
	case RECV_ANY:
		return ferry_recv_any(node, key, tensor, options, op, why);
	case PUBLISH:
		return ferry_publish(node, key, selection->version, tensor, options, op, why);
	case PUBLISH_SHARDS:
		return ferry_job_publish(own->job, key, selection->version, request->shards.places,
					 options, request->agreement_ns, op, why);
	default:
		return ferry_send(peer, key, tensor, options, op, why);
	}
}

static PyObject *start(const struct request *request, struct node_object *node,
		       struct peer_object *peer)
{
	struct op_object *self = (void *)PyType_GenericAlloc(op_type, 0);
	struct ferry_status why;
	enum ferry_code code;

	if (!self)
		return NULL;
	self->node = (void *)Py_NewRef(&node->base);
	self->buffer = Py_XNewRef(request->buffer);
	self->blocks = Py_NewRef(request->given_blocks);
	self->guard = Py_NewRef(request->guard);
	self->claim =
		request->verb >= RECV && request->verb <= RECV_ANY ? CLAIM_OPEN : CLAIM_SETTLED;
	/* Nobody else could see a receive's own memory, withdraw a publication or revoke a token. */
	self->unwanted = !request->buffer || request->verb >= PUBLISH;
	if (peer && !peer_enter(peer)) {
		Py_DECREF(&self->base);
		return NULL;
	}
	WITHOUT_GIL(code = call(request, node, peer ? peer->peer : NULL, &self->op, &why));
	if (peer)
		peer_leave(peer);
	if (!code)
		return &self->base;
	Py_DECREF(&self->base);
	return raise_status(&why);
}

static PyObject *post(PyObject *module, PyObject *args)
{
	struct request request;
	struct ferry_op_options *options = &request.options;
	struct peer_object *peer;
	PyObject *target;

	*options = (struct ferry_op_options){ sizeof(*options) };
	if (!PyArg_ParseTuple(args, "iOsO&O&O&iO&y#O&O&O&IO|O&", &request.verb, &target,
			      &request.key, to_operand, &request, to_uint64, &options->step,
			      to_uint64, &options->timeout_ns, &options->path, to_device,
			      &options->device, &options->note, &options->note_bytes, to_own_blocks,
			      &request, to_stream, &options->stream, to_selection, &request,
			      &options->flags, &request.guard, to_uint64, &options->readers))
		return NULL;
	if (Py_TYPE(target) != (request.verb >= RECV_ANY ? node_type : peer_type))
		return PyErr_Format(PyExc_TypeError, "%R cannot post this operation", target);
	options->context = guard_of(request.guard);
	options->intact = options->context ? guard_holds : NULL;
	if (request.verb >= RECV_ANY)
		return start(&request, (struct node_object *)target, NULL);
	peer = (struct peer_object *)target;
	return start(&request, peer->node, peer);
}

/* A list's items as int64, or None unless all are plain integers. Python takes ten times as long. */
static PyObject *pack_indices(PyObject *module, PyObject *list)
{
	Py_ssize_t count = PyList_Size(list);
	PyObject *packed =
		count < 0 ? NULL : PyBytes_FromStringAndSize(NULL, count * sizeof(int64_t));
	int64_t *indices = packed ? (int64_t *)PyBytes_AsString(packed) : NULL;
	int overflow = 0;

	for (Py_ssize_t i = 0; indices && i < count; i++) {
		PyObject *item = PyList_GetItem(list, i);

		if (PyLong_CheckExact(item))
			indices[i] = PyLong_AsLongLongAndOverflow(item, &overflow);
		if (!PyLong_CheckExact(item) || overflow) {
			Py_DECREF(packed);
			Py_RETURN_NONE;
		}
	}
	return packed;
}

PyMethodDef post_functions[] = {
	{ "post", post, METH_VARARGS },
	{ "pack_indices", pack_indices, METH_O },
	{ 0 },
};
