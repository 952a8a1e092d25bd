// SPDX-License-Identifier: MIT
/* Statuses, numbers and tensors' descriptions, between C and Python. */
#include "core.h"

/* A peer's names and keys may be any bytes. */
PyObject *from_text(const char *text)
{
	if (!text)
		Py_RETURN_NONE;
	return PyUnicode_DecodeUTF8(text, strlen(text), "backslashreplace");
}

PyObject *raise_status(const struct ferry_status *why)
{
	PyObject *errors = PyImport_ImportModule("ferry._errors");
	PyObject *error;

	if (!errors)
		return NULL;
	error = PyObject_CallMethod(errors, "from_status", "iNsi", why->code,
				    from_text(why->message), ferry_source_name(why->source),
				    why->native);
	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	Py_DECREF(errors);
	return NULL;
}

PyObject *raise_code(enum ferry_code code, const char *message)
{
	struct ferry_status why = { code };

	snprintf(why.message, sizeof(why.message), "%s", message);
	return raise_status(&why);
}

/* The format "K" would wrap a negative number around. */
int to_uint64(PyObject *object, void *number)
{
	PyObject *integer = PyNumber_Index(object);
	uint64_t value;

	if (!integer)
		return 0;
	value = PyLong_AsUnsignedLongLong(integer);
	Py_DECREF(integer);
	if (value == UINT64_MAX && PyErr_Occurred()) {
		PyErr_Clear();
		raise_code(FERRY_INVALID_ARGUMENT, "a step or a version is from 0 to 2**64 - 1");
		return 0;
	}
	*(uint64_t *)number = value;
	return 1;
}

/* The package numbers GPUs from 0, and the host is -1. */
int to_device(PyObject *object, void *result)
{
	struct ferry_device *device = result;
	int ordinal;

	if (!PyArg_Parse(object, "i", &ordinal))
		return 0;
	*device = (struct ferry_device){ 0 };
	if (ordinal >= 0)
		*device = (struct ferry_device){ FERRY_PLATFORM_CUDA, ordinal };
	return 1;
}

int to_indices(PyObject *tuple, int64_t indices[FERRY_MAX_RANK], uint32_t *count)
{
	Py_ssize_t length = PyTuple_Size(tuple);

	if (length < 0)
		return 0;
	if (length > FERRY_MAX_RANK) {
		raise_code(FERRY_INVALID_ARGUMENT, "a tensor has at most 64 dimensions");
		return 0;
	}
	for (Py_ssize_t i = 0; i < length; i++) {
		indices[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
		if (indices[i] == -1 && PyErr_Occurred())
			return 0;
	}
	*count = length;
	return 1;
}

int to_view(PyObject *object, void *result)
{
	struct view *view = result;
	struct ferry_tensor *tensor = &view->tensor;
	PyObject *data, *shape, *strides;
	uint32_t stride_count;

	*tensor = (struct ferry_tensor){ .shape = view->shape };
	if (!PyArg_ParseTuple(object, "OOO&(bbH)OOp", &view->owner, &data, to_device,
			      &tensor->device, &tensor->dtype.code, &tensor->dtype.bits,
			      &tensor->dtype.lanes, &shape, &strides, &view->readonly) ||
	    !to_indices(shape, view->shape, &tensor->rank))
		return 0;
	tensor->data = PyLong_AsVoidPtr(data);
	if (!tensor->data && PyErr_Occurred())
		return 0;
	if (strides == Py_None)
		return 1;
	if (!to_indices(strides, view->strides, &stride_count))
		return 0;
	tensor->strides = view->strides;
	if (stride_count != tensor->rank)
		raise_code(FERRY_INVALID_ARGUMENT, "the shape and the strides differ in length");
	return stride_count == tensor->rank;
}

static PyObject *from_indices(const int64_t *indices, uint32_t count)
{
	PyObject *tuple = PyTuple_New(count);

	for (uint32_t i = 0; tuple && i < count; i++) {
		PyObject *index = PyLong_FromLongLong(indices[i]);

		if (!index || PyTuple_SetItem(tuple, i, index))
			Py_CLEAR(tuple);
	}
	return tuple;
}

PyObject *from_tensor(PyObject *owner, const struct ferry_tensor *tensor, bool readonly)
{
	const struct ferry_dtype *dtype = &tensor->dtype;
	int device = tensor->device.platform == FERRY_PLATFORM_HOST ? -1 : tensor->device.ordinal;

	return Py_BuildValue("ONi(iii)NNO", owner, PyLong_FromVoidPtr(tensor->data), device,
			     dtype->code, dtype->bits, dtype->lanes ? dtype->lanes : 1,
			     from_indices(tensor->shape, tensor->rank),
			     tensor->strides ? from_indices(tensor->strides, tensor->rank) :
					       Py_NewRef(Py_None),
			     readonly ? Py_True : Py_False);
}

void free_handle(void *object)
{
	PyTypeObject *type = Py_TYPE((PyObject *)object);
	freefunc free_object = PyType_GetSlot(type, Py_tp_free);

	free_object(object);
	Py_DECREF((PyObject *)type);
}
