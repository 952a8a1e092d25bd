// SPDX-License-Identifier: MIT
/* Posting an operation of any kind. */
#include "core.h"

/* As Verb in _transfer.py. */
enum verb {
	SEND,
	SEND_DEAD,
	RECV,
	FETCH,
	BORROW,
	RECV_ANY,
	PUBLISH,
};

struct request {
	enum verb verb;
	const char *key;
	struct ferry_tensor *tensor;
	struct view view;
	PyObject *guard;
	struct ferry_op_options options;
	struct ferry_blocks blocks;
	struct ferry_selection selection;
	int64_t start[FERRY_MAX_RANK], length[FERRY_MAX_RANK];
};

static int to_blocks(PyObject *object, void *result)
{
	struct request *request = result;
	struct ferry_blocks *blocks = &request->blocks;
	Py_ssize_t bytes;

	if (object == Py_None)
		return 1;
	*blocks = (struct ferry_blocks){ sizeof(*blocks) };
	if (!PyArg_ParseTuple(object, "iy#", &blocks->axis, &blocks->indices, &bytes))
		return 0;
	blocks->count = bytes / sizeof(*blocks->indices);
	request->options.blocks = blocks;
	return 1;
}

static int to_selection(PyObject *object, void *result)
{
	struct request *request = result;
	struct ferry_selection *selection = &request->selection;
	PyObject *start, *length;

	*selection = (struct ferry_selection){ sizeof(*selection), .start = request->start,
					       .length = request->length };
	if (object == Py_None)
		return 1;
	return PyArg_ParseTuple(object, "O&iOO", to_uint64, &selection->version, &selection->flags,
				&start, &length) &&
	       to_indices(start, request->start, &selection->rank) &&
	       to_indices(length, request->length, &selection->rank);
}

static int to_operand(PyObject *object, void *result)
{
	struct request *request = result;

	request->tensor = object == Py_None ? NULL : &request->view.tensor;
	if (!request->tensor)
		return 1;
	if (!to_view(object, &request->view))
		return 0;
	if (request->verb == SEND_DEAD)
		request->tensor->flags = FERRY_TENSOR_DEAD;
	return 1;
}

static enum ferry_code call(const struct request *request, struct ferry_node *node,
			    struct ferry_peer *peer, struct ferry_op **op, struct ferry_status *why)
{
	const struct ferry_selection *selection = &request->selection;
	const struct ferry_op_options *options = &request->options;
	const struct ferry_tensor *tensor = request->tensor;
	const char *key = request->key;

	switch (request->verb) {
	case RECV:
		return ferry_recv(peer, key, tensor, options, op, why);
	case FETCH:
		return ferry_fetch(peer, key, selection, tensor, options, op, why);
	case BORROW:
		return ferry_borrow(peer, key, selection, options, op, why);
	case RECV_ANY:
		return ferry_recv_any(node, key, tensor, options, op, why);
	case PUBLISH:
		return ferry_publish(node, key, selection->version, tensor, options, op, why);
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
	self->buffer = request->tensor ? Py_NewRef(request->view.owner) : NULL;
	self->guard = Py_NewRef(request->guard);
	self->claim =
		request->verb >= RECV && request->verb <= RECV_ANY ? CLAIM_OPEN : CLAIM_SETTLED;
	/* Nobody else could see a receive's own memory, or withdraw a publication. */
	self->unwanted = !request->tensor || request->verb >= PUBLISH;
	if (peer && !peer_enter(peer)) {
		Py_DECREF(&self->base);
		return NULL;
	}
	WITHOUT_GIL(code = call(request, node->node, peer ? peer->peer : NULL, &self->op, &why));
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
	if (!PyArg_ParseTuple(args, "iOsO&O&O&iO&y#O&O&O&IO", &request.verb, &target, &request.key,
			      to_operand, &request, to_uint64, &options->step, to_uint64,
			      &options->timeout_ns, &options->path, to_device, &options->device,
			      &options->note, &options->note_bytes, to_blocks, &request, to_stream,
			      &options->stream, to_selection, &request, &options->flags,
			      &request.guard))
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

PyMethodDef post_functions[] = { { "post", post, METH_VARARGS }, { 0 } };
