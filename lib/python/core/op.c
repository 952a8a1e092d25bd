// SPDX-License-Identifier: MIT
/* An operation's handle. It lets go of its buffer only after the library has. */
#include "core.h"

/* Signal handlers run only between two waits, so this is how long Ctrl-C can take. */
#define SLICE_NS 50000000u

/* Once this has returned, nothing writes the caller's destination. Returns the library's answer. */
static enum ferry_code end_unclaimed(struct op_object *self, const struct ferry_status *misfit)
{
	enum ferry_code code = ferry_op_give_back(self->op, misfit, NULL);

	/* A fetch takes nothing away. */
	if (code == FERRY_INVALID_ARGUMENT) {
		ferry_op_cancel(self->op);
		if (self->buffer)
			ferry_op_wait(self->op, FERRY_FOREVER, NULL);
	}
	return code;
}

/* Returns whether it had a tensor, which the next receive now gets. */
static bool give_back(struct op_object *self, const struct ferry_status *misfit)
{
	enum ferry_code code;

	if (!op_is_unclaimed(self))
		return false;
	self->claim = CLAIM_RETURNING;
	line_leave(self);
	WITHOUT_GIL(code = end_unclaimed(self, misfit));
	self->claim = CLAIM_SETTLED;
	if (!code)
		line_note_return(self);
	return !code;
}

static bool has_succeeded(struct op_object *self)
{
	if (self->unwanted)
		ferry_op_cancel(self->op);
	return ferry_op_done(self->op) && !ferry_op_wait(self->op, 0, NULL);
}

/*
 * Hands a dropped operation to its node's watcher, in a new object. This runs no Python code, as a
 * __del__ would, because a KeyboardInterrupt that is raised in there is lost.
 */
static void bequeath(struct op_object *self)
{
	struct op_object *heir = (void *)PyType_GenericAlloc(op_type, 0);
	PyObject *address = PyLong_FromVoidPtr(self->op), *dropped = self->node->dropped;
	bool is_over;

	if (heir) {
		heir->node = (void *)Py_NewRef(&self->node->base);
		heir->op = self->op;
		heir->buffer = self->buffer;
		heir->guard = self->guard;
		heir->blocks = self->blocks;
		heir->is_heir = true;
		self->op = NULL;
		self->buffer = self->guard = self->blocks = NULL;
	}
	if (heir && address && !PyDict_SetItem(dropped, address, &heir->base)) {
		/* If it was queued before, the watcher may have just taken it. */
		WITHOUT_GIL(is_over = self->is_queued ?
					      ferry_op_done(heir->op) :
					      ferry_queue_add(heir->node->queue, heir->op, NULL));
		if (is_over || heir->node->shut_down)
			PyDict_DelItem(dropped, address);
	}
	Py_XDECREF(address);
	Py_XDECREF((PyObject *)heir);
}

static void op_dealloc(struct op_object *self)
{
	PyObject *type, *value, *traceback;
	bool settled = !self->op || self->done || self->is_heir || self->claim == CLAIM_RECALLED;

	line_leave(self);
	if (self->op && self->unwanted)
		settled |= give_back(self, NULL);
	if (!settled)
		WITHOUT_GIL(settled = has_succeeded(self));
	if (!settled) {
		PyErr_Fetch(&type, &value, &traceback);
		bequeath(self);
		PyErr_Restore(type, value, traceback);
	}
	WITHOUT_GIL(ferry_op_release(self->op));
	line_forget(self);
	Py_XDECREF(self->buffer);
	Py_XDECREF(self->guard);
	Py_XDECREF(self->blocks);
	Py_XDECREF(self->taken);
	Py_DECREF(&self->node->base);
	free_handle(self);
}

static void let_go(struct op_object *self)
{
	if (!self->done || self->claim != CLAIM_SETTLED)
		return;
	Py_CLEAR(self->buffer);
	Py_CLEAR(self->guard);
	Py_CLEAR(self->blocks);
	Py_CLEAR(self->taken);
}

static void note_done(struct op_object *self)
{
	self->done = true;
	let_go(self);
}

static bool wait_once(struct ferry_op *op, uint64_t timeout_ns)
{
	if (timeout_ns)
		ferry_op_wait(op, timeout_ns, NULL);
	return ferry_op_done(op);
}

/* Only the main thread runs signal handlers. Returns -1 for an exception. */
static int hears_signals(void)
{
	PyObject *threading = PyImport_ImportModule("threading");
	PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
	PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
	int hears = ident && PyLong_AsUnsignedLong(ident) == PyThread_get_thread_ident();

	Py_XDECREF(ident);
	Py_XDECREF(thread);
	Py_XDECREF(threading);
	return PyErr_Occurred() ? -1 : hears;
}

static PyObject *op_wait(struct op_object *self, PyObject *timeout)
{
	uint64_t left_ns, longest_ns = SLICE_NS;
	int hears = -1;

	if (!to_uint64(timeout, &left_ns))
		return NULL;
	while (!self->done) {
		uint64_t slice_ns = left_ns < longest_ns ? left_ns : longest_ns;
		bool done;

		WITHOUT_GIL(done = wait_once(self->op, slice_ns));
		left_ns -= slice_ns;
		if (done)
			note_done(self);
		else if (!left_ns)
			Py_RETURN_FALSE;
		else if (PyErr_CheckSignals() || (hears < 0 && (hears = hears_signals()) < 0))
			return NULL;
		else if (!hears)
			longest_ns = FERRY_FOREVER;
	}
	Py_RETURN_TRUE;
}

/* The operation is done, or inherited by a fork, so this does not wait. */
static PyObject *op_check(struct op_object *self, PyObject *unused)
{
	struct ferry_status why;

	return ferry_op_wait(self->op, 0, &why) ? raise_status(&why) : Py_NewRef(Py_None);
}

static PyObject *op_cancel(struct op_object *self, PyObject *unused)
{
	self->cancelled = true;
	WITHOUT_GIL(ferry_op_cancel(self->op));
	Py_RETURN_NONE;
}

static PyObject *op_cancel_if_dropped(struct op_object *self, PyObject *cancels)
{
	bool is_open = op_is_unclaimed(self) || self->claim == CLAIM_RECALLED;

	if (is_open)
		self->unwanted = cancels == Py_True;
	return PyBool_FromLong(is_open);
}

/* Returns false if the lines have to be put in order first. */
static PyObject *op_reserve(struct op_object *self, PyObject *is_in_order)
{
	if (self->claim == CLAIM_OPEN && (is_in_order == Py_True || !line_may_have_changed(self)))
		self->claim = CLAIM_RESERVED;
	return PyBool_FromLong(self->claim == CLAIM_RESERVED || self->claim == CLAIM_SETTLED);
}

/* Returns whether it was reserved. */
static PyObject *op_unreserve(struct op_object *self, PyObject *unused)
{
	if (self->claim != CLAIM_RESERVED)
		Py_RETURN_FALSE;
	self->claim = CLAIM_OPEN;
	Py_RETURN_TRUE;
}

static PyObject *op_is_recalled(struct op_object *self, PyObject *unused)
{
	return PyBool_FromLong(self->claim == CLAIM_RECALLED);
}

static PyObject *op_is_unwanted(struct op_object *self, PyObject *unused)
{
	return PyBool_FromLong(self->unwanted);
}

static PyObject *op_claim(struct op_object *self, PyObject *unused)
{
	self->claim = CLAIM_SETTLED;
	self->unwanted = false;
	line_leave(self);
	let_go(self);
	Py_RETURN_NONE;
}

static PyObject *op_give_back(struct op_object *self, PyObject *reason)
{
	struct ferry_status misfit = { 0 };
	const char *message = "";

	/* Only the thread that has reserved it knows a reason. */
	if (reason == Py_None && self->claim == CLAIM_RESERVED)
		Py_RETURN_FALSE;
	if (reason != Py_None && !PyArg_ParseTuple(reason, "is", &misfit.code, &message))
		return NULL;
	snprintf(misfit.message, sizeof(misfit.message), "%s", message);
	return PyBool_FromLong(give_back(self, misfit.code ? &misfit : NULL));
}

static PyObject *op_is_overtaken(struct op_object *self, PyObject *unused)
{
	return PyBool_FromLong(self->claim == CLAIM_RECALLED ||
			       (self->claim == CLAIM_OPEN && line_may_have_changed(self)));
}

/* A misfit or a lost peer may have failed it only because an earlier tensor was out of its line. */
static bool deserves_another_turn(enum ferry_code failure, bool was_waiting)
{
	return failure == FERRY_CANCELLED ?
		       was_waiting :
		       failure == FERRY_INVALID_ARGUMENT || failure == FERRY_UNAVAILABLE;
}

/* Ends a receive so that it can be posted again. Returns false if it is to stay as it is. */
static PyObject *op_recall(struct op_object *self, PyObject *unused)
{
	bool was_waiting = !self->done;
	enum ferry_code code;

	if (self->claim != CLAIM_OPEN)
		Py_RETURN_FALSE;
	self->claim = CLAIM_RECALLED;
	WITHOUT_GIL(code = ferry_op_give_back(self->op, NULL, NULL));
	if (code && (self->cancelled || !deserves_another_turn(code, was_waiting))) {
		self->claim = CLAIM_OPEN;
		Py_RETURN_FALSE;
	}
	line_leave(self);
	self->has_returned = !code;
	if (!code)
		line_note_return(self);
	Py_RETURN_TRUE;
}

static PyObject *op_has_returned(struct op_object *self, PyObject *unused)
{
	return PyBool_FromLong(self->has_returned);
}

static PyObject *op_has_failed(struct op_object *self, PyObject *unused)
{
	return PyBool_FromLong(self->done && ferry_op_wait(self->op, 0, NULL));
}

static PyObject *op_misfit(struct op_object *self, PyObject *unused)
{
	struct ferry_status why;
	enum ferry_code code;

	WITHOUT_GIL(code = ferry_op_misfit(self->op, &why));
	return from_text(code ? why.message : NULL);
}

static PyObject *op_renew(struct op_object *self, PyObject *timeout)
{
	struct ferry_status why;
	enum ferry_code code;
	uint64_t timeout_ns;

	if (!to_uint64(timeout, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = ferry_op_renew(self->op, timeout_ns, &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

static PyObject *op_order_stream(struct op_object *self, PyObject *args)
{
	struct ferry_stream *stream;
	struct ferry_status why;
	enum ferry_code code;
	uint64_t timeout_ns;

	if (!PyArg_ParseTuple(args, "O&O&", to_stream, &stream, to_uint64, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = ferry_op_order_stream(self->op, stream, timeout_ns, &why));
	if (code && code != FERRY_DEADLINE_EXCEEDED)
		return raise_status(&why);
	return PyBool_FromLong(!code);
}

/* Returns false if the wait has timed out, or the operation has failed. */
static PyObject *op_wait_parts(struct op_object *self, PyObject *args)
{
	uint64_t count, timeout_ns;
	enum ferry_code code;

	if (!PyArg_ParseTuple(args, "O&O&", to_uint64, &count, to_uint64, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = ferry_op_wait_parts(self->op, count, timeout_ns, NULL));
	return PyBool_FromLong(!code);
}

/*
 * Returns whether the node's queue is sure to give it later. ferry_op_done() would make this thread
 * pass for one that drives the node, and the node's own would then stand by.
 */
static PyObject *op_watch(struct op_object *self, PyObject *unused)
{
	struct ferry_result result = { sizeof(result) };
	struct ferry_status why;
	enum ferry_code code;

	if (self->is_queued || !ferry_op_result(self->op, &result, NULL))
		Py_RETURN_FALSE;
	self->is_queued = true;
	WITHOUT_GIL(code = ferry_queue_add(self->node->queue, self->op, &why));
	return code ? raise_status(&why) : PyBool_FromLong(!self->node->shut_down);
}

static PyObject *op_address(struct op_object *self, PyObject *unused)
{
	return PyLong_FromVoidPtr(self->op);
}

static PyObject *op_key(struct op_object *self, PyObject *unused)
{
	return from_text(ferry_op_key(self->op));
}

static PyObject *op_peer(struct op_object *self, PyObject *unused)
{
	struct ferry_peer *peer = ferry_op_peer(self->op);

	if (!peer)
		Py_RETURN_NONE;
	WITHOUT_GIL(ferry_peer_hold(peer));
	return peer_adopt(self->node, peer);
}

static PyMethodDef methods[] = {
	{ "wait", (PyCFunction)op_wait, METH_O },
	{ "check", (PyCFunction)op_check, METH_NOARGS },
	{ "cancel", (PyCFunction)op_cancel, METH_NOARGS },
	{ "cancel_if_dropped", (PyCFunction)op_cancel_if_dropped, METH_O },
	{ "is_unwanted", (PyCFunction)op_is_unwanted, METH_NOARGS },
	{ "reserve", (PyCFunction)op_reserve, METH_O },
	{ "unreserve", (PyCFunction)op_unreserve, METH_NOARGS },
	{ "is_recalled", (PyCFunction)op_is_recalled, METH_NOARGS },
	{ "claim", (PyCFunction)op_claim, METH_NOARGS },
	{ "give_back", (PyCFunction)op_give_back, METH_O },
	{ "join_line", (PyCFunction)(void (*)(void))op_join_line, METH_FASTCALL },
	{ "rest_of_line", (PyCFunction)op_rest_of_line, METH_NOARGS },
	{ "is_overtaken", (PyCFunction)op_is_overtaken, METH_NOARGS },
	{ "recall", (PyCFunction)op_recall, METH_NOARGS },
	{ "has_returned", (PyCFunction)op_has_returned, METH_NOARGS },
	{ "has_failed", (PyCFunction)op_has_failed, METH_NOARGS },
	{ "misfit", (PyCFunction)op_misfit, METH_NOARGS },
	{ "renew", (PyCFunction)op_renew, METH_O },
	{ "order_stream", (PyCFunction)op_order_stream, METH_VARARGS },
	{ "wait_parts", (PyCFunction)op_wait_parts, METH_VARARGS },
	{ "watch", (PyCFunction)op_watch, METH_NOARGS },
	{ "address", (PyCFunction)op_address, METH_NOARGS },
	{ "result", (PyCFunction)op_result, METH_NOARGS },
	{ "is_dead", (PyCFunction)op_is_dead, METH_NOARGS },
	{ "take_tensor", (PyCFunction)op_take_tensor, METH_NOARGS },
	{ "is_bundle", (PyCFunction)op_is_bundle, METH_NOARGS },
	{ "unpublished", (PyCFunction)op_unpublished, METH_NOARGS },
	{ "is_diverted", (PyCFunction)op_is_diverted, METH_NOARGS },
	{ "take_members", (PyCFunction)op_take_members, METH_NOARGS },
	{ "members_by_path", (PyCFunction)op_members_by_path, METH_O },
	{ "key", (PyCFunction)op_key, METH_NOARGS },
	{ "peer", (PyCFunction)op_peer, METH_NOARGS },
	{ 0 },
};

static PyType_Slot slots[] = { { Py_tp_dealloc, op_dealloc }, { Py_tp_methods, methods }, { 0 } };

PyType_Spec op_spec = { "ferry._core.Op", sizeof(struct op_object), 0, HANDLE_FLAGS, slots };
