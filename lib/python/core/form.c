// SPDX-License-Identifier: MIT
/*
 * Forms. An array can be given other memory, another shape or another type in place. Its form is a
 * copy of the words in which its framework keeps those. All of this needs the GIL.
 */
#include "core.h"

#include <stdatomic.h>

/* A TensorImpl has its rank, room for so many sizes and strides, and four words more that matter. */
#define INLINE_RANK 5
#define TORCH_WORDS (1 + 2 * INLINE_RANK + 4)
#define CACHE_LINE 64
#define MAX_WORDS (2 + TORCH_WORDS + 2 * FERRY_MAX_RANK)

/* Offsets, as TensorLayout in _probes.py. */
static struct {
	Py_ssize_t impl, storage, rank, counter, version, context;
} torch;

/* The start of PyArrayObject, which is part of NumPy's ABI. */
struct numpy_array {
	PyObject base;
	uintptr_t data;
	int rank;
	const uintptr_t *shape, *strides;
	uintptr_t owner, dtype;
	int flags;
};

static const char *pointer_at(const void *object, Py_ssize_t offset)
{
	return *(const char *const *)((const char *)object + offset);
}

static uintptr_t *append(uintptr_t *end, const void *words, size_t count)
{
	return count ? mempcpy(end, words, count * sizeof(*end)) : end;
}

static uintptr_t *read_torch(const PyObject *tensor, uintptr_t *end)
{
	const char *impl = pointer_at(tensor, torch.impl);
	const char *storage = pointer_at(impl, torch.storage);
	size_t rank = *(const size_t *)(impl + torch.rank);

	*end++ = (uintptr_t)storage;
	/* Only this tells that a storage has become copy-on-write. */
	*end++ = storage ? (uintptr_t)pointer_at(storage, torch.context) : 0;
	end = append(end, impl + torch.rank, TORCH_WORDS);
	if (rank <= INLINE_RANK || rank > FERRY_MAX_RANK)
		return end;
	return append(end, pointer_at(impl + torch.rank, sizeof(rank)), 2 * rank);
}

static uintptr_t *read_numpy(const struct numpy_array *array, uintptr_t *end)
{
	size_t rank = array->rank <= FERRY_MAX_RANK ? array->rank : 0;

	*end++ = array->data;
	*end++ = array->dtype;
	*end++ = array->flags;
	return append(append(end, array->shape, rank), array->strides, rank);
}

/* Returns their size in bytes. */
static size_t read_words(const struct form *form, uintptr_t words[MAX_WORDS])
{
	uintptr_t *end = form->kind == FORM_TORCH ? read_torch(form->array, words) :
						    read_numpy((void *)form->array, words);

	return (end - words) * sizeof(*words);
}

static bool has_words(const struct form *form)
{
	return form->kind == FORM_TORCH || form->kind == FORM_NUMPY;
}

bool form_take(struct form *form, PyObject *array, enum form_kind kind)
{
	uintptr_t words[MAX_WORDS];

	*form = (struct form){ array, .kind = kind };
	if (kind == FORM_CUPY)
		return (form->shape = PyObject_GetAttrString(array, "shape"));
	if (!has_words(form))
		return true;
	if (kind == FORM_TORCH) {
		form->impl = pointer_at(array, torch.impl);
		form->counter = pointer_at(form->impl, torch.counter);
	}
	form->size = read_words(form, words);
	form->words = PyMem_Malloc(form->size);
	if (!form->words)
		return PyErr_NoMemory();
	memcpy(form->words, words, form->size);
	return true;
}

void form_forget(struct form *form)
{
	Py_XDECREF(form->shape);
	PyMem_Free(form->words);
}

void form_prefetch(const struct form *form)
{
	__builtin_prefetch(form->array);
	__builtin_prefetch(form->words);
	if (form->kind != FORM_TORCH)
		return;
	__builtin_prefetch(form->words + TORCH_WORDS);
	__builtin_prefetch(form->counter);
	for (size_t at = 0; at < torch.rank + TORCH_WORDS * sizeof(uintptr_t); at += CACHE_LINE)
		__builtin_prefetch(form->impl + torch.storage + at);
}

/* An array that fails to tell is prepared again, which raises the error. */
static bool has_its_shape(const struct form *form)
{
	PyObject *shape = PyObject_GetAttrString(form->array, "shape");
	int is_same = shape ? PyObject_RichCompareBool(shape, form->shape, Py_EQ) : -1;

	Py_XDECREF(shape);
	if (is_same < 0)
		PyErr_Clear();
	return is_same > 0;
}

bool form_holds(const struct form *form)
{
	uintptr_t words[MAX_WORDS];

	if (form->kind == FORM_CUPY)
		return has_its_shape(form);
	if (!has_words(form))
		return form->kind == FORM_FIXED;
	return read_words(form, words) == form->size && !memcmp(words, form->words, form->size);
}

void form_note_write(const struct form *form)
{
	const char *counter;

	if (form->kind != FORM_TORCH)
		return;
	/* An inference tensor has none. */
	counter = pointer_at(pointer_at(form->array, torch.impl), torch.counter);
	if (counter)
		++*(atomic_uint *)(counter + torch.version);
}

/* Takes a tuple that has only PyTorch's tensors. */
static PyObject *torch_forms(PyObject *module, PyObject *tensors)
{
	Py_ssize_t count = PyTuple_Size(tensors);
	PyObject *forms = count < 0 ? NULL : PyTuple_New(count), *form;
	uintptr_t words[MAX_WORDS], *end;

	for (Py_ssize_t i = 0; forms && i < count; i++) {
		end = read_torch(PyTuple_GetItem(tensors, i), words);
		form = PyBytes_FromStringAndSize((char *)words, (char *)end - (char *)words);
		if (!form || PyTuple_SetItem(forms, i, form))
			Py_CLEAR(forms);
	}
	return forms;
}

static PyObject *set_tensor_layout(PyObject *module, PyObject *layout)
{
	if (!PyArg_ParseTuple(layout, "nnnnnn", &torch.impl, &torch.storage, &torch.rank,
			      &torch.counter, &torch.version, &torch.context))
		return NULL;
	Py_RETURN_NONE;
}

PyMethodDef form_functions[] = { { "torch_forms", torch_forms, METH_O },
				 { "set_tensor_layout", set_tensor_layout, METH_O },
				 { 0 } };
