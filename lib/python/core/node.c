// SPDX-License-Identifier: MIT
/* A node, with the queue that takes its awaited and its dropped operations. */
#include "core.h"

int to_node_options(PyObject *object, void *result)
{
	struct ferry_node_options *options = result;

	*options = (struct ferry_node_options){ sizeof(*options) };
	return PyArg_ParseTuple(object, "zzziiiiO&O&:Node", &options->name, &options->listen,
				&options->secret, &options->transport, &options->flags,
				&options->copy_threads, &options->tcp_connections, to_uint64,
				&options->peer_timeout_ns, to_uint64, &options->grace_ns);
}

static void close_node(struct ferry_node *node, struct ferry_job *job)
{
	WITHOUT_GIL(job ? ferry_job_close(job) : ferry_node_close(node));
}

PyObject *node_adopt(struct ferry_node *node, struct ferry_job *job, PyObject *store)
{
	struct node_object *self = (void *)PyType_GenericAlloc(node_type, 0);
	struct ferry_status why;
	enum ferry_code code;

	if (!self) {
		close_node(node, job);
		return NULL;
	}
	self->node = node;
	self->job = job;
	self->store = Py_XNewRef(store);
	self->dropped = PyDict_New();
	if (!self->dropped) {
		Py_DECREF(&self->base);
		return NULL;
	}
	WITHOUT_GIL(code = ferry_queue_open(node, &self->queue, &why));
	if (!code)
		return &self->base;
	Py_DECREF(&self->base);
	return raise_status(&why);
}

static void node_dealloc(struct node_object *self)
{
	close_node(self->node, self->job);
	Py_XDECREF(self->store);
	Py_XDECREF(self->dropped);
	free_handle(self);
}

static PyObject *open_node(PyObject *module, PyObject *settings)
{
	struct ferry_node_options options;
	struct ferry_status why;
	struct ferry_node *node;
	enum ferry_code code;

	if (!to_node_options(settings, &options))
		return NULL;
	WITHOUT_GIL(code = ferry_node_open(&options, &node, &why));
	return code ? raise_status(&why) : node_adopt(node, NULL, NULL);
}

static PyObject *set_cancel_fd(PyObject *module, PyObject *args)
{
	int fd;

	if (!PyArg_ParseTuple(args, "i:set_cancel_fd", &fd))
		return NULL;
	ferry_set_cancel_fd(fd);
	Py_RETURN_NONE;
}

static PyObject *node_shutdown(struct node_object *self, PyObject *unused)
{
	WITHOUT_GIL(self->job ? ferry_job_shutdown(self->job) : ferry_node_shutdown(self->node));
	self->shut_down = true;
	Py_RETURN_NONE;
}

static PyObject *node_describe(struct node_object *self, PyObject *unused)
{
	return Py_BuildValue("NNK", from_text(ferry_node_name(self->node)),
			     from_text(ferry_node_address(self->node)),
			     ferry_node_incarnation(self->node));
}

static PyObject *node_connect(struct node_object *self, PyObject *args)
{
	struct ferry_status why;
	struct ferry_peer *peer;
	enum ferry_code code;
	const char *address;
	uint64_t timeout_ns;
	int is_running;

	if (!PyArg_ParseTuple(args, "zO&p:connect", &address, to_uint64, &timeout_ns, &is_running))
		return NULL;
	WITHOUT_GIL(code = (is_running ? ferry_node_connect_to_running : ferry_node_connect)(
			    self->node, address, timeout_ns, &peer, &why));
	return code ? raise_status(&why) : peer_adopt(self, peer);
}

/* The peer goes into a list, because Ctrl-C would drop a result, and so disconnect it. */
static PyObject *node_accept(struct node_object *self, PyObject *args)
{
	PyObject *list, *handle;
	struct ferry_status why;
	struct ferry_peer *peer;
	enum ferry_code code;
	uint64_t timeout_ns;
	bool kept;

	if (!PyArg_ParseTuple(args, "O!O&:accept", &PyList_Type, &list, to_uint64, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = ferry_node_accept(self->node, timeout_ns, &peer, &why));
	if (code == FERRY_DEADLINE_EXCEEDED)
		Py_RETURN_NONE;
	handle = code ? raise_status(&why) : peer_adopt(self, peer);
	kept = handle && !PyList_Append(list, handle);
	Py_XDECREF(handle);
	return kept ? Py_NewRef(Py_None) : NULL;
}

static PyObject *node_flush(struct node_object *self, PyObject *timeout)
{
	struct ferry_status why;
	enum ferry_code code;
	uint64_t timeout_ns;

	if (!to_uint64(timeout, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = ferry_node_flush(self->node, timeout_ns, &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

static PyObject *node_abort_step(struct node_object *self, PyObject *args)
{
	struct ferry_status why, cause = { .source = FERRY_SOURCE_APPLICATION };
	enum ferry_code code;
	const char *message;
	uint64_t step;

	if (!PyArg_ParseTuple(args, "O&isi:abort_step", to_uint64, &step, &cause.code, &message,
			      &cause.native))
		return NULL;
	snprintf(cause.message, sizeof(cause.message), "%s", message);
	WITHOUT_GIL(code = ferry_step_abort(self->node, step, &cause, &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

static PyObject *node_cleanup_step(struct node_object *self, PyObject *which)
{
	uint64_t step;

	if (which == Py_None)
		WITHOUT_GIL(ferry_step_cleanup_all(self->node));
	else if (to_uint64(which, &step))
		WITHOUT_GIL(ferry_step_cleanup(self->node, step));
	else
		return NULL;
	Py_RETURN_NONE;
}

static PyObject *node_queue_fd(struct node_object *self, PyObject *unused)
{
	int fd;

	WITHOUT_GIL(fd = ferry_queue_fd(self->queue));
	return PyLong_FromLong(fd);
}

/* Whoever watches the operation holds another handle, so its address stays its own. */
static struct ferry_op *take_completed(struct ferry_queue *queue)
{
	struct ferry_op *op;

	if (ferry_queue_next(queue, 0, &op, NULL))
		return NULL;
	ferry_op_release(op);
	return op;
}

static PyObject *node_next_completed(struct node_object *self, PyObject *unused)
{
	struct ferry_op *op;

	WITHOUT_GIL(op = take_completed(self->queue));
	return PyLong_FromVoidPtr(op);
}

static PyObject *node_dropped(struct node_object *self, PyObject *unused)
{
	return Py_NewRef(self->dropped);
}

static PyMethodDef methods[] = {
	{ "shutdown", (PyCFunction)node_shutdown, METH_NOARGS },
	{ "describe", (PyCFunction)node_describe, METH_NOARGS },
	{ "connect", (PyCFunction)node_connect, METH_VARARGS },
	{ "accept", (PyCFunction)node_accept, METH_VARARGS },
	{ "flush", (PyCFunction)node_flush, METH_O },
	{ "abort_step", (PyCFunction)node_abort_step, METH_VARARGS },
	{ "cleanup_step", (PyCFunction)node_cleanup_step, METH_O },
	{ "dropped", (PyCFunction)node_dropped, METH_NOARGS },
	{ "queue_fd", (PyCFunction)node_queue_fd, METH_NOARGS },
	{ "next_completed", (PyCFunction)node_next_completed, METH_NOARGS },
	{ 0 },
};

static PyType_Slot slots[] = { { Py_tp_dealloc, node_dealloc }, { Py_tp_methods, methods }, { 0 } };

PyType_Spec node_spec = { "ferry._core.Node", sizeof(struct node_object), 0, HANDLE_FLAGS, slots };

PyMethodDef node_functions[] = {
	{ "open_node", open_node, METH_O },
	{ "set_cancel_fd", set_cancel_fd, METH_VARARGS },
	{ 0 },
};
