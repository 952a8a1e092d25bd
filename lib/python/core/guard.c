// SPDX-License-Identifier: MIT
/*
 * Guards. PyTorch tells nobody when it frees or moves a storage, so the library's threads compare
 * the words in which it keeps the storage's address and size with what they were.
 *
 * A storage that is freed and allocated again may have both as before. But PyTorch keeps a flag that
 * says "check for special cases before handing out the address", and works it out anew whenever the
 * storage gets other memory. Setting it costs PyTorch only those checks, so it serves as a seal.
 */
#include "core.h"

#include <stdatomic.h>

#define GUARD "ferry guard"

enum word {
	DATA,
	SIZE,
	CONTEXT,
	WORDS
};

struct guard {
	PyObject *holder; /* of the words */
	PyObject *key;
	const uintptr_t *words[WORDS];
	uintptr_t values[WORDS];
	atomic_bool *seal; /* NULL in a release of PyTorch that has none */
	atomic_bool broken;
};

/* The address of each storage's newest guard, by its own. Sealing again must not mend an old one. */
static PyObject *newest;

/* PyTorch writes them with no regard for this thread, and any value but the old one will do. */
__attribute__((no_sanitize("thread"))) static bool is_unchanged(const struct guard *guard)
{
	uintptr_t now[WORDS];

	for (int i = 0; i < WORDS; i++)
		now[i] = *(const volatile uintptr_t *)guard->words[i];
	if (now[DATA] != guard->values[DATA] || now[SIZE] != guard->values[SIZE])
		return false;
	/* Sharing GPU memory with another process breaks the seal, but only wraps it in a context. */
	return !guard->seal || *guard->seal ||
	       (now[CONTEXT] != guard->values[CONTEXT] && now[CONTEXT] != now[DATA]);
}

bool guard_holds(void *context)
{
	struct guard *guard = context;

	if (!is_unchanged(guard))
		guard->broken = true;
	return !guard->broken;
}

bool guard_is_sealed(const void *context)
{
	return ((const struct guard *)context)->seal;
}

void guard_prefetch(const void *context)
{
	const struct guard *guard = context;

	if (!guard)
		return;
	__builtin_prefetch(&guard->broken);
	__builtin_prefetch(guard->words[DATA]);
	__builtin_prefetch(guard->words[SIZE]);
}

void *guard_of(PyObject *object)
{
	return PyCapsule_IsValid(object, GUARD) ? PyCapsule_GetPointer(object, GUARD) : NULL;
}

static PyObject *find_newest(PyObject *key)
{
	PyObject *address = PyDict_GetItem(newest, key);

	return address ? PyLong_AsVoidPtr(address) : NULL;
}

static void free_guard(PyObject *capsule)
{
	struct guard *guard = guard_of(capsule);

	if (find_newest(guard->key) == capsule)
		PyDict_DelItem(newest, guard->key);
	Py_DECREF(guard->key);
	Py_DECREF(guard->holder);
	PyMem_Free(guard);
}

static PyObject *new_guard(PyObject *holder, PyObject *key, const Py_ssize_t offsets[WORDS],
			   Py_ssize_t seal)
{
	struct guard *guard = PyMem_Malloc(sizeof(*guard));
	PyObject *capsule = guard ? PyCapsule_New(guard, GUARD, free_guard) : PyErr_NoMemory();
	char *storage = PyLong_AsVoidPtr(key);
	PyObject *address;

	if (!guard || !capsule) {
		PyMem_Free(guard);
		return NULL;
	}
	*guard = (struct guard){ Py_NewRef(holder), Py_NewRef(key),
				 .seal = seal ? (atomic_bool *)(storage + seal) : NULL };
	for (int i = 0; i < WORDS; i++) {
		guard->words[i] = (const uintptr_t *)(storage + offsets[i]);
		guard->values[i] = *guard->words[i];
	}
	address = PyLong_FromVoidPtr(capsule);
	if (!address || PyDict_SetItem(newest, key, address))
		Py_CLEAR(capsule);
	Py_XDECREF(address);
	return capsule;
}

static PyObject *make_guard(PyObject *module, PyObject *args)
{
	PyObject *holder, *key, *capsule;
	Py_ssize_t offsets[WORDS], seal;
	struct guard *guard;

	if (!PyArg_ParseTuple(args, "OO!(nnnn)", &holder, &PyLong_Type, &key, &offsets[DATA],
			      &offsets[SIZE], &offsets[CONTEXT], &seal))
		return NULL;
	newest = newest ?: PyDict_New();
	if (!newest)
		return NULL;
	capsule = find_newest(key);
	capsule = capsule && guard_holds(guard_of(capsule)) ? Py_NewRef(capsule) :
							      new_guard(holder, key, offsets, seal);
	guard = capsule ? guard_of(capsule) : NULL;
	if (guard && guard->seal)
		*guard->seal = true;
	return capsule;
}

static PyObject *is_intact(PyObject *module, PyObject *object)
{
	void *guard = guard_of(object);

	if (bundle_of(object))
		return PyBool_FromLong(bundle_is_intact(object));
	return PyBool_FromLong(!guard || guard_holds(guard));
}

PyMethodDef guard_functions[] = {
	{ "make_guard", make_guard, METH_VARARGS },
	{ "is_intact", is_intact, METH_O },
	{ 0 },
};
