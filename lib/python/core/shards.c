// SPDX-License-Identifier: MIT
/* Places and relays, and declining to publish shards. */
#include "core.h"

#define PLACES "ferry places"
#define RELAY "ferry relay"

/* The capsule's context is the tuple that has the names and the numbers. */
static void free_places(PyObject *capsule)
{
	Py_XDECREF(PyCapsule_GetContext(capsule));
	PyMem_Free(PyCapsule_GetPointer(capsule, PLACES));
}

/* Each is a name, and an offset and a shape as int64 or None. The package has checked their lengths. */
static PyObject *make_places(PyObject *module, PyObject *given)
{
	Py_ssize_t count = PyTuple_Size(given), unused;
	struct ferry_shard_place *places =
		count < 0 ? NULL : PyMem_Calloc(count + 1, sizeof(*places));
	PyObject *capsule = places ? PyCapsule_New(places, PLACES, free_places) : NULL;

	if (!capsule || !places) {
		PyMem_Free(places);
		return PyErr_Occurred() ? NULL : PyErr_NoMemory();
	}
	PyCapsule_SetContext(capsule, Py_NewRef(given));
	for (Py_ssize_t i = 0; capsule && i < count; i++)
		if (!PyArg_ParseTuple(PyTuple_GetItem(given, i), "sz#z#", &places[i].name,
				      &places[i].offset, &unused, &places[i].shape, &unused))
			Py_CLEAR(capsule);
	return capsule;
}

int to_places(PyObject *object, void *result)
{
	const struct ferry_shard_place **places = result;

	*places = object == Py_None ? NULL : PyCapsule_GetPointer(object, PLACES);
	return object == Py_None || *places;
}

/* Only a fetch that a closed node has refused leaves its relay open, and that one has no node. */
static void free_relay(PyObject *capsule)
{
	ferry_relay_close(PyCapsule_GetContext(capsule));
}

/* The capsule's context is the relay until that is closed. The package keeps its calls apart. */
static PyObject *open_relay(PyObject *module, PyObject *unused)
{
	PyObject *capsule = PyCapsule_New(RELAY, RELAY, free_relay);
	struct ferry_relay *relay;
	struct ferry_status why;

	if (capsule && ferry_relay_open(&relay, &why)) {
		Py_DECREF(capsule);
		return raise_status(&why);
	}
	if (capsule)
		PyCapsule_SetContext(capsule, relay);
	return capsule;
}

int to_relay(PyObject *object, void *result)
{
	if (object != Py_None && !PyCapsule_GetPointer(object, RELAY))
		return 0;
	*(struct ferry_relay **)result = object == Py_None ? NULL : PyCapsule_GetContext(object);
	return 1;
}

static PyObject *relay_uses(PyObject *module, PyObject *args)
{
	struct ferry_relay *relay;
	PyObject *bundle;

	if (!PyArg_ParseTuple(args, "O&O!", to_relay, &relay, bundle_type, &bundle))
		return NULL;
	return PyBool_FromLong(relay && ferry_relay_uses(relay, bundle_of(bundle)));
}

static PyObject *close_relay(PyObject *module, PyObject *capsule)
{
	struct ferry_relay *relay;

	if (!to_relay(capsule, &relay) || PyCapsule_SetContext(capsule, NULL))
		return NULL;
	WITHOUT_GIL(ferry_relay_close(relay));
	Py_RETURN_NONE;
}

static PyObject *job_decline(PyObject *module, PyObject *args)
{
	struct ferry_status cause = { 0 };
	struct node_object *node;
	const char *name, *message;
	uint64_t timeout_ns;

	if (!PyArg_ParseTuple(args, "O!sisO&", node_type, &node, &name, &cause.code, &message,
			      to_uint64, &timeout_ns))
		return NULL;
	snprintf(cause.message, sizeof(cause.message), "%s", message);
	WITHOUT_GIL(ferry_job_decline(node->job, name, &cause, timeout_ns));
	Py_RETURN_NONE;
}

PyMethodDef shard_functions[] = {
	{ "make_places", make_places, METH_O },	      { "open_relay", open_relay, METH_NOARGS },
	{ "relay_uses", relay_uses, METH_VARARGS },   { "close_relay", close_relay, METH_O },
	{ "job_decline", job_decline, METH_VARARGS }, { 0 },
};
