// SPDX-License-Identifier: MIT
/*
 * Guards. A framework tells nobody when it frees or moves a storage, so the library's threads compare
 * the words in which it keeps the storage's address and size with what they were.
 */
#include "core.h"

#define GUARD "ferry guard"

struct guard {
	PyObject *holder; /* of the words */
	const uintptr_t *words[2];
	uintptr_t values[2];
};

/* The framework writes them with no regard for this thread, and any value but the old one will do. */
__attribute__((no_sanitize("thread"))) static uintptr_t read_word(const uintptr_t *word)
{
	return *(const volatile uintptr_t *)word;
}

bool guard_holds(void *context)
{
	const struct guard *guard = context;

	return read_word(guard->words[0]) == guard->values[0] &&
	       read_word(guard->words[1]) == guard->values[1];
}

static void free_guard(PyObject *capsule)
{
	struct guard *guard = guard_of(capsule);

	Py_DECREF(guard->holder);
	PyMem_Free(guard);
}

void *guard_of(PyObject *object)
{
	return PyCapsule_IsValid(object, GUARD) ? PyCapsule_GetPointer(object, GUARD) : NULL;
}

static PyObject *make_guard(PyObject *module, PyObject *args)
{
	unsigned long long addresses[2];
	struct guard *guard;
	PyObject *holder, *capsule;

	if (!PyArg_ParseTuple(args, "OKK", &holder, &addresses[0], &addresses[1]))
		return NULL;
	guard = PyMem_Malloc(sizeof(*guard));
	if (!guard)
		return PyErr_NoMemory();
	for (size_t i = 0; i < 2; i++) {
		guard->words[i] = (const uintptr_t *)(uintptr_t)addresses[i];
		guard->values[i] = read_word(guard->words[i]);
	}
	capsule = PyCapsule_New(guard, GUARD, free_guard);
	if (capsule)
		guard->holder = Py_NewRef(holder);
	else
		PyMem_Free(guard);
	return capsule;
}

static PyObject *is_intact(PyObject *module, PyObject *object)
{
	void *guard = guard_of(object);

	return PyBool_FromLong(!guard || guard_holds(guard));
}

PyMethodDef guard_functions[] = {
	{ "make_guard", make_guard, METH_VARARGS },
	{ "is_intact", is_intact, METH_O },
	{ 0 },
};
