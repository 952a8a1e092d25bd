// SPDX-License-Identifier: MIT
/* Allocations, registrations, streams and events. Each is a capsule that releases it when it goes. */
#include "core.h"

#include <unistd.h>

#define MEMORY "ferry memory"
#define STREAM "ferry stream"
#define EVENT "ferry event"

static void free_memory(PyObject *capsule)
{
	void *data = PyCapsule_GetPointer(capsule, MEMORY);

	WITHOUT_GIL(ferry_free(data));
}

PyObject *memory_adopt(void *data)
{
	PyObject *capsule = PyCapsule_New(data, MEMORY, free_memory);

	if (!capsule)
		WITHOUT_GIL(ferry_free(data));
	return capsule;
}

static PyObject *allocate(PyObject *module, PyObject *args)
{
	struct ferry_status why;
	enum ferry_code code;
	struct view view;
	size_t bytes;
	void *data;

	if (!PyArg_ParseTuple(args, "O&", to_view, &view))
		return NULL;
	if (ferry_tensor_bytes(&view.tensor, &bytes, &why))
		return raise_status(&why);
	WITHOUT_GIL(code = ferry_alloc(view.tensor.device, bytes, &data, &why));
	if (code)
		return raise_status(&why);
	return Py_BuildValue("NN", data ? memory_adopt(data) : Py_NewRef(Py_None),
			     PyLong_FromVoidPtr(data));
}

static PyObject *register_memory(PyObject *module, PyObject *args)
{
	struct ferry_device device;
	struct ferry_status why;
	enum ferry_code code;
	uint64_t data, bytes;

	if (!PyArg_ParseTuple(args, "O&O&O&", to_device, &device, to_uint64, &data, to_uint64,
			      &bytes))
		return NULL;
	WITHOUT_GIL(code = ferry_register(device, (void *)data, bytes, &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

static PyObject *deregister_memory(PyObject *module, PyObject *address)
{
	struct ferry_status why;
	enum ferry_code code;
	uint64_t data;

	if (!to_uint64(address, &data))
		return NULL;
	WITHOUT_GIL(code = ferry_deregister((void *)data, &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

static enum ferry_code copy_tensor(const struct view *to, const struct view *from,
				   const struct ferry_blocks *blocks, struct ferry_stream *stream,
				   bool wait, struct ferry_status *why)
{
	enum ferry_code code = ferry_tensor_copy(&to->tensor, &from->tensor, blocks, stream, why);

	return code || !stream || !wait ? code : ferry_stream_wait(stream, FERRY_FOREVER, why);
}

static PyObject *copy(PyObject *module, PyObject *args)
{
	struct ferry_stream *stream;
	struct ferry_status why;
	PyObject *given = Py_None;
	struct ferry_blocks blocks;
	struct view to, from;
	enum ferry_code code;
	int wait;

	if (!PyArg_ParseTuple(args, "O&O&O&p|O", to_view, &to, to_view, &from, to_stream, &stream,
			      &wait, &given) ||
	    (given != Py_None && !to_blocks(given, &blocks)))
		return NULL;
	WITHOUT_GIL(code = copy_tensor(&to, &from, given == Py_None ? NULL : &blocks, stream, wait,
				       &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

static PyObject *copy_bundle(PyObject *module, PyObject *args)
{
	struct ferry_bundle *to, *from;
	PyObject *destination, *source;
	struct ferry_stream *stream;
	struct ferry_status why;
	enum ferry_code code;

	if (!PyArg_ParseTuple(args, "OOO&", &destination, &source, to_stream, &stream))
		return NULL;
	to = bundle_of(destination);
	from = bundle_of(source);
	WITHOUT_GIL(code = ferry_bundle_copy(to, from, stream, &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

static PyObject *is_frozen(PyObject *module, PyObject *address)
{
	struct ferry_memory_info info = { sizeof(info) };
	struct ferry_status why;
	enum ferry_code code;
	uint64_t data;

	if (!to_uint64(address, &data))
		return NULL;
	WITHOUT_GIL(code = ferry_memory_query((void *)data, &info, &why));
	return code ? raise_status(&why) : PyBool_FromLong(info.frozen);
}

static PyObject *flush_cache(PyObject *module, PyObject *unused)
{
	WITHOUT_GIL(ferry_cache_flush());
	Py_RETURN_NONE;
}

/* Its context is the process that made it, because a forked child must not call CUDA. */
static void destroy_stream(PyObject *capsule)
{
	struct ferry_stream *stream = PyCapsule_GetPointer(capsule, STREAM);

	if ((intptr_t)PyCapsule_GetContext(capsule) == getpid())
		WITHOUT_GIL(ferry_stream_destroy(stream));
}

static enum ferry_code open_stream(struct ferry_device device, bool adopt, void *native,
				   struct ferry_stream **stream, struct ferry_status *why)
{
	struct ferry_executor *executor;
	enum ferry_code code = ferry_executor_get(device, &executor, why);

	if (code)
		return code;
	return adopt ? ferry_stream_adopt(executor, native, stream, why) :
		       ferry_stream_create(executor, NULL, stream, why);
}

static PyObject *make_stream(PyObject *module, PyObject *args)
{
	struct ferry_stream *stream;
	struct ferry_device device;
	struct ferry_status why;
	PyObject *given, *capsule;
	enum ferry_code code;
	uint64_t native = 0;

	if (!PyArg_ParseTuple(args, "O&O", to_device, &device, &given) ||
	    (given != Py_None && !to_uint64(given, &native)))
		return NULL;
	WITHOUT_GIL(code = open_stream(device, given != Py_None, (void *)native, &stream, &why));
	if (code)
		return raise_status(&why);
	capsule = PyCapsule_New(stream, STREAM, destroy_stream);
	if (!capsule) {
		WITHOUT_GIL(ferry_stream_destroy(stream));
		return NULL;
	}
	PyCapsule_SetContext(capsule, (void *)(intptr_t)getpid());
	return Py_BuildValue("NN", capsule, PyLong_FromVoidPtr(ferry_stream_native(stream)));
}

int to_stream(PyObject *object, void *result)
{
	struct ferry_stream **stream = result;

	*stream = object == Py_None ? NULL : PyCapsule_GetPointer(object, STREAM);
	return *stream || object == Py_None;
}

static void destroy_event(PyObject *capsule)
{
	struct ferry_event *event = PyCapsule_GetPointer(capsule, EVENT);

	if ((intptr_t)PyCapsule_GetContext(capsule) == getpid())
		WITHOUT_GIL(ferry_event_destroy(event));
}

static enum ferry_code mark_stream(struct ferry_stream *stream, struct ferry_event **event,
				   struct ferry_status *why)
{
	enum ferry_code code = ferry_event_create(ferry_stream_executor(stream), event, why);
	bool reached;

	if (!code)
		code = ferry_event_record(*event, stream, why);
	/* The poll refuses a stream that is being captured. */
	return code ?: ferry_event_poll(*event, &reached, why);
}

static PyObject *record_event(PyObject *module, PyObject *handle)
{
	struct ferry_stream *stream = PyCapsule_GetPointer(handle, STREAM);
	struct ferry_event *event = NULL;
	struct ferry_status why;
	enum ferry_code code;
	PyObject *capsule;

	if (!stream)
		return NULL;
	WITHOUT_GIL(code = mark_stream(stream, &event, &why));
	capsule = code ? raise_status(&why) : PyCapsule_New(event, EVENT, destroy_event);
	if (capsule)
		PyCapsule_SetContext(capsule, (void *)(intptr_t)getpid());
	else
		WITHOUT_GIL(ferry_event_destroy(event));
	return capsule;
}

static PyObject *wait_event(PyObject *module, PyObject *args)
{
	struct ferry_event *event;
	struct ferry_status why;
	enum ferry_code code;
	uint64_t timeout_ns;
	PyObject *capsule;

	if (!PyArg_ParseTuple(args, "OO&", &capsule, to_uint64, &timeout_ns))
		return NULL;
	event = PyCapsule_GetPointer(capsule, EVENT);
	if (!event)
		return NULL;
	WITHOUT_GIL(code = ferry_event_wait(event, timeout_ns, &why));
	return code && code != FERRY_DEADLINE_EXCEEDED ? raise_status(&why) :
							 PyBool_FromLong(!code);
}

static PyObject *follow_event(PyObject *module, PyObject *args)
{
	struct ferry_stream *stream;
	struct ferry_event *event;
	struct ferry_status why;
	enum ferry_code code;
	PyObject *capsule;

	if (!PyArg_ParseTuple(args, "O&O", to_stream, &stream, &capsule))
		return NULL;
	event = PyCapsule_GetPointer(capsule, EVENT);
	if (!event)
		return NULL;
	WITHOUT_GIL(code = ferry_stream_follow_event(stream, event, &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

PyMethodDef memory_functions[] = {
	{ "allocate", allocate, METH_VARARGS },
	{ "register", register_memory, METH_VARARGS },
	{ "deregister", deregister_memory, METH_O },
	{ "flush_cache", flush_cache, METH_NOARGS },
	{ "copy", copy, METH_VARARGS },
	{ "copy_bundle", copy_bundle, METH_VARARGS },
	{ "is_frozen", is_frozen, METH_O },
	{ "make_stream", make_stream, METH_VARARGS },
	{ "record_event", record_event, METH_O },
	{ "wait_event", wait_event, METH_VARARGS },
	{ "follow_event", follow_event, METH_VARARGS },
	{ 0 },
};
