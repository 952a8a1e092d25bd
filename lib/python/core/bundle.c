// SPDX-License-Identifier: MIT
/*
 * A prepared bundle. Each operation has to know that no member has changed since, and a loop in Python
 * would take longer than the transfer. So the arrays' forms and guards are compared here.
 */
#include "core.h"

/* Each member's state lies in several cache lines of its own, so a pass asks for them this far ahead. */
#define AHEAD 8

struct member {
	void *guard; /* or NULL */
	struct form form;
};

struct bundle_object {
	PyObject base;
	struct ferry_bundle *bundle;
	PyObject *held; /* a tuple of _members.Member, from which @members borrow */
	struct member *members;
	size_t count;
};

/* The library's description of the members, for as long as it takes to make the bundle. */
struct draft {
	struct ferry_bundle_member *members;
	int64_t **numbers; /* each one's shape and strides */
	PyObject *names, *flags; /* lists, or None */
	bool has_guards, lacks_seal;
};

struct ferry_bundle *bundle_of(PyObject *object)
{
	return Py_TYPE(object) == bundle_type ? ((struct bundle_object *)object)->bundle : NULL;
}

static bool member_is_intact(void *context, size_t index)
{
	const struct bundle_object *self = context;
	const struct member *member = &self->members[index];

	if (index + 2 * AHEAD < self->count) {
		__builtin_prefetch(member[2 * AHEAD].guard);
		guard_prefetch(member[AHEAD].guard);
	}
	return !member->guard || guard_holds(member->guard);
}

bool bundle_is_intact(PyObject *object)
{
	for (size_t i = 0; i < ((struct bundle_object *)object)->count; i++)
		if (!member_is_intact(object, i))
			return false;
	return true;
}

static bool draft_tensor(struct draft *draft, size_t index, const struct ferry_tensor *given)
{
	struct ferry_tensor *tensor = &draft->members[index].tensor;
	size_t size = given->rank * sizeof(int64_t);
	int64_t *numbers = draft->numbers[index] = PyMem_Malloc(2 * size);

	if (!numbers)
		return PyErr_NoMemory();
	*tensor = *given;
	tensor->shape = memcpy(numbers, given->shape, size);
	if (given->strides)
		tensor->strides = memcpy(numbers + given->rank, given->strides, size);
	return true;
}

static bool draft_name_and_flags(struct draft *draft, size_t index)
{
	struct ferry_bundle_member *member = &draft->members[index];
	PyObject *name = draft->names == Py_None ? Py_None : PyList_GetItem(draft->names, index);
	PyObject *flags = draft->flags == Py_None ? Py_None : PyList_GetItem(draft->flags, index);

	return name && flags && PyArg_Parse(name, "z", &member->name) &&
	       (flags == Py_None || to_uint64(flags, &member->flags));
}

static bool add_member(struct bundle_object *self, struct draft *draft, size_t index)
{
	struct member *member = &self->members[index];
	PyObject *array, *guard;
	enum form_kind kind;
	struct view view;

	if (!PyArg_ParseTuple(PyTuple_GetItem(self->held, index), "OO&Oi", &array, to_view, &view,
			      &guard, &kind))
		return false;
	member->guard = guard_of(guard);
	draft->has_guards |= !!member->guard;
	draft->lacks_seal |= member->guard && !guard_is_sealed(member->guard);
	return draft_tensor(draft, index, &view.tensor) && draft_name_and_flags(draft, index) &&
	       form_take(&member->form, array, kind);
}

static bool create(struct bundle_object *self, struct draft *draft,
		   struct ferry_bundle_options *options)
{
	struct ferry_status why;
	enum ferry_code code;

	for (size_t i = 0; i < self->count; i++)
		if (!add_member(self, draft, i))
			return false;
	options->intact = draft->has_guards ? member_is_intact : NULL;
	options->context = self;
	options->flags |= FERRY_BUNDLE_DIVERTIBLE | (draft->lacks_seal ? FERRY_BUNDLE_ONE_USE : 0);
	WITHOUT_GIL(code = ferry_bundle_create(draft->members, self->count, options, &self->bundle,
					       &why));
	return !code || raise_status(&why);
}

static PyObject *make_bundle(PyObject *module, PyObject *args)
{
	struct ferry_bundle_options options = { sizeof(options) };
	struct bundle_object *self;
	struct draft draft = { 0 };
	PyObject *held;
	size_t count;

	if (!PyArg_ParseTuple(args, "O!OOy#O&", &PyTuple_Type, &held, &draft.names, &draft.flags,
			      &options.metadata, &options.metadata_bytes, to_uint64,
			      &options.flags))
		return NULL;
	self = (void *)PyType_GenericAlloc(bundle_type, 0);
	if (!self)
		return NULL;
	count = PyTuple_Size(held);
	self->held = Py_NewRef(held);
	self->members = PyMem_Calloc(count, sizeof(*self->members));
	draft.members = PyMem_Calloc(count, sizeof(*draft.members));
	draft.numbers = PyMem_Calloc(count, sizeof(*draft.numbers));
	if (self->members && draft.members && draft.numbers) {
		self->count = count;
		create(self, &draft, &options);
	} else {
		PyErr_NoMemory();
	}
	for (size_t i = 0; draft.numbers && i < count; i++)
		PyMem_Free(draft.numbers[i]);
	PyMem_Free(draft.numbers);
	PyMem_Free(draft.members);
	if (!self->bundle)
		Py_CLEAR(self);
	return (PyObject *)self;
}

/* A tensor's hook or attribute may lead back here. Clearing that one breaks the cycle. */
static int bundle_traverse(struct bundle_object *self, visitproc visit, void *arg)
{
	Py_VISIT(Py_TYPE(&self->base));
	Py_VISIT(self->held);
	return 0;
}

static void bundle_dealloc(struct bundle_object *self)
{
	PyObject_GC_UnTrack(self);
	WITHOUT_GIL(ferry_bundle_release(self->bundle));
	for (size_t i = 0; i < self->count; i++)
		form_forget(&self->members[i].form);
	PyMem_Free(self->members);
	Py_DECREF(self->held);
	free_handle(self);
}

/* The indices of the members that may have changed. The others can be marked as written on the way. */
static PyObject *bundle_changed(struct bundle_object *self, PyObject *are_written)
{
	PyObject *changed = PyList_New(0), *index;

	for (size_t i = 0; changed && i < self->count; i++) {
		if (i + AHEAD < self->count)
			form_prefetch(&self->members[i + AHEAD].form);
		if (form_holds(&self->members[i].form) && member_is_intact(self, i)) {
			if (are_written == Py_True)
				form_note_write(&self->members[i].form);
			continue;
		}
		index = PyLong_FromSize_t(i);
		if (!index || PyList_Append(changed, index))
			Py_CLEAR(changed);
		Py_XDECREF(index);
	}
	return changed;
}

static PyMethodDef methods[] = { { "changed", (PyCFunction)bundle_changed, METH_O }, { 0 } };

static PyType_Slot slots[] = {
	{ Py_tp_dealloc, bundle_dealloc },
	{ Py_tp_traverse, bundle_traverse },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec bundle_spec = { "ferry._core.Bundle", sizeof(struct bundle_object), 0,
			    HANDLE_FLAGS | Py_TPFLAGS_HAVE_GC, slots };

PyMethodDef bundle_functions[] = { { "make_bundle", make_bundle, METH_VARARGS }, { 0 } };
