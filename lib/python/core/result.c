// SPDX-License-Identifier: MIT
/* What a completed operation has done and received. */
#include "core.h"

static bool read_result(struct op_object *self, struct ferry_result *result)
{
	struct ferry_status why;

	*result = (struct ferry_result){ sizeof(*result) };
	return !ferry_op_result(self->op, result, &why) || raise_status(&why);
}

PyObject *op_result(struct op_object *self, PyObject *unused)
{
	struct ferry_result result;

	if (!read_result(self, &result))
		return NULL;
	return Py_BuildValue("sIny#KnN", ferry_path_name(result.path), result.copies, result.bytes,
			     result.note ? result.note : "", result.note_bytes, result.version,
			     result.relayed_bytes, from_text(result.relay_note));
}

PyObject *op_is_dead(struct op_object *self, PyObject *unused)
{
	struct ferry_result result;

	if (!read_result(self, &result))
		return NULL;
	return PyBool_FromLong(!result.bundle && result.tensor.flags & FERRY_TENSOR_DEAD);
}

PyObject *op_is_bundle(struct op_object *self, PyObject *unused)
{
	struct ferry_result result;

	return read_result(self, &result) ? PyBool_FromLong(!!result.bundle) : NULL;
}

PyObject *op_is_diverted(struct op_object *self, PyObject *unused)
{
	struct ferry_result result;

	if (!read_result(self, &result))
		return NULL;
	return PyBool_FromLong(!!(result.flags & FERRY_RESULT_DIVERTED));
}

PyObject *op_unpublished(struct op_object *self, PyObject *unused)
{
	struct ferry_result result;

	if (!read_result(self, &result))
		return NULL;
	return PyBytes_FromStringAndSize((const char *)result.unpublished,
					 result.unpublished_count * sizeof(*result.unpublished));
}

PyObject *op_members_by_path(struct op_object *self, PyObject *number)
{
	int path;

	if (!PyArg_Parse(number, "i", &path))
		return NULL;
	return PyLong_FromSize_t(ferry_op_members_by_path(self->op, path));
}

/*
 * Returns what keeps the memory that was received into. Memory that cannot be taken over, such as a
 * borrowed mapping, lasts as long as the handle.
 */
static PyObject *take_memory(struct op_object *self)
{
	PyObject *taken;
	void *data;

	WITHOUT_GIL(data = ferry_op_keep_data(self->op));
	taken = data ? memory_adopt(data) : Py_XNewRef(self->taken);
	if (!taken)
		return data ? NULL : Py_NewRef(self->buffer ?: &self->base);
	/* Giving the tensor back reads it from there. */
	if (data && op_is_unclaimed(self))
		self->taken = Py_NewRef(taken);
	return self->buffer ? Py_BuildValue("NO", taken, self->buffer) : taken;
}

PyObject *op_take_tensor(struct op_object *self, PyObject *unused)
{
	struct ferry_result result;
	PyObject *owner = read_result(self, &result) ? take_memory(self) : NULL;
	PyObject *view = owner ? from_tensor(owner, &result.tensor, false) : NULL;

	Py_XDECREF(owner);
	return view;
}

static PyObject *from_members(PyObject *owner, const struct ferry_bundle *bundle)
{
	size_t count;
	const struct ferry_bundle_member *members = ferry_bundle_members(bundle, &count);
	PyObject *list = PyList_New(count);

	for (size_t i = 0; list && i < count; i++) {
		PyObject *pair = Py_BuildValue("NN", from_text(members[i].name),
					       from_tensor(owner, &members[i].tensor, false));

		if (!pair || PyList_SetItem(list, i, pair))
			Py_CLEAR(list);
	}
	return list;
}

PyObject *op_take_members(struct op_object *self, PyObject *unused)
{
	struct ferry_result result;
	PyObject *owner, *members;

	if (!read_result(self, &result))
		return NULL;
	if (!result.bundle)
		return PyErr_Format(PyExc_TypeError, "it has received no bundle");
	owner = take_memory(self);
	members = owner ? from_members(owner, result.bundle) : NULL;
	Py_XDECREF(owner);
	return Py_BuildValue("Ny#", members, result.metadata ?: "", result.metadata_bytes);
}
