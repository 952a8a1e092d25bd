/* SPDX-License-Identifier: MIT */
/*
 * ferry._core: the library's handles as Python objects, which _core.pyi describes. What needs no C
 * is in the package's Python files.
 *
 * Each object holds what it depends on, so a node is freed only after its last peer and operation.
 * A call that may wait or take a node's lock is made without the GIL.
 */
#ifndef FERRY_PYTHON_CORE_H
#define FERRY_PYTHON_CORE_H

#define Py_LIMITED_API 0x030a0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <ferry/ferry.h>

#define WITHOUT_GIL(statement)                               \
	do {                                                 \
		PyThreadState *thread = PyEval_SaveThread(); \
		statement;                                   \
		PyEval_RestoreThread(thread);                \
	} while (0)

#define HANDLE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* A receive's place in its line, and the tables of _given_up.py that hold that. */
struct place {
	PyObject *owner; /* a weak reference to the Receive */
	PyObject *lines, *returns, *name;
	struct line *line; /* NULL once it has left */
	struct op_object *older, *newer;
};

struct node_object {
	PyObject base;
	struct ferry_node *node;
	struct ferry_queue *queue;
	struct ferry_job *job; /* which owns @node, if there is one */
	PyObject *store;
	PyObject *dropped; /* a dict of the operations that go on alone, by their addresses */
	bool shut_down;
};

struct peer_object {
	PyObject base;
	struct node_object *node;
	struct ferry_peer *peer;
	/* Calls that use @peer now. If it is closed meanwhile, the last of them gives it up. */
	unsigned int calls;
	bool closed;
};

/* Whether the caller has the tensor of a receive, a fetch or a borrow. */
enum claim {
	CLAIM_SETTLED, /* it has, the tensor was given back, or there is none to have */
	CLAIM_OPEN,
	CLAIM_RESERVED, /* a thread is about to return it, so no other may recall it */
	CLAIM_RETURNING, /* a thread is giving it back */
	CLAIM_RECALLED, /* to be posted again */
};

struct op_object {
	PyObject base;
	struct node_object *node;
	struct ferry_op *op;
	/* Held until it is known to have completed, and a receive's until it is claimed too. */
	PyObject *buffer, *guard, *blocks;
	PyObject *taken; /* what the library had allocated for it */
	struct place place;
	enum claim claim; /* changes only under the GIL, before any call that lets go of that */
	bool done, cancelled;
	bool has_returned; /* its tensor, when it was recalled */
	bool is_queued; /* its node's queue gets it when it completes */
	bool is_heir; /* of one that was dropped */
	bool unwanted; /* dropping it cancels it */
};

static inline bool op_is_unclaimed(const struct op_object *self)
{
	return self->claim == CLAIM_OPEN || self->claim == CLAIM_RESERVED;
}

/* As Form in _members.py. */
enum form_kind {
	FORM_FIXED,
	FORM_NUMPY,
	FORM_TORCH,
	FORM_CUPY,
	FORM_UNKNOWN, /* it never holds */
};

struct form {
	PyObject *array; /* borrowed */
	const char *impl, *counter; /* where a tensor's were, only for prefetching */
	PyObject *shape; /* of a CuPy array, in which nothing else can be assigned to */
	uintptr_t *words;
	uint32_t size; /* of those, in bytes */
	enum form_kind kind;
};

/* A View of the package, as the library takes it. It borrows from that tuple. */
struct view {
	struct ferry_tensor tensor;
	int64_t shape[FERRY_MAX_RANK], strides[FERRY_MAX_RANK];
	PyObject *owner;
	int readonly;
};

extern PyType_Spec node_spec, peer_spec, op_spec, footprint_spec, bundle_spec;
extern PyTypeObject *node_type, *peer_type, *op_type, *footprint_type, *bundle_type;
extern PyMethodDef node_functions[], job_functions[], post_functions[], dlpack_functions[],
	memory_functions[], guard_functions[], line_functions[], footprint_functions[],
	bundle_functions[], form_functions[], shard_functions[];

/* convert.c. The to_*() functions are converters for PyArg_ParseTuple(). */
PyObject *raise_status(const struct ferry_status *why);
PyObject *raise_code(enum ferry_code code, const char *message);
PyObject *from_text(const char *text);
PyObject *from_tensor(PyObject *owner, const struct ferry_tensor *tensor, bool readonly);
int to_uint64(PyObject *object, void *number);
int to_device(PyObject *object, void *result);
int to_view(PyObject *object, void *result);
int to_indices(PyObject *tuple, int64_t indices[FERRY_MAX_RANK], uint32_t *count);
void free_handle(void *object);

/* node.c */
int to_node_options(PyObject *object, void *result);
PyObject *node_adopt(struct ferry_node *node, struct ferry_job *job, PyObject *store);

/* peer.c */
PyObject *peer_adopt(struct node_object *node, struct ferry_peer *peer);
bool peer_enter(struct peer_object *self);
void peer_leave(struct peer_object *self);

/* post.c. It borrows from a Blocks of _blocks.py. */
int to_blocks(PyObject *object, struct ferry_blocks *blocks);

/* line.c */
PyObject *op_join_line(struct op_object *self, PyObject *const *args, Py_ssize_t count);
/* Its own owner, and those behind it. */
PyObject *op_rest_of_line(struct op_object *self, PyObject *unused);
void line_leave(struct op_object *self);
void line_forget(struct op_object *self);
void line_note_return(struct op_object *self);
bool line_may_have_changed(const struct op_object *self);

/* result.c */
PyObject *op_result(struct op_object *self, PyObject *unused);
PyObject *op_is_dead(struct op_object *self, PyObject *unused);
PyObject *op_is_bundle(struct op_object *self, PyObject *unused);
PyObject *op_unpublished(struct op_object *self, PyObject *unused);
PyObject *op_is_diverted(struct op_object *self, PyObject *unused);
PyObject *op_members_by_path(struct op_object *self, PyObject *number);
PyObject *op_take_tensor(struct op_object *self, PyObject *unused);
PyObject *op_take_members(struct op_object *self, PyObject *unused);

/* bundle.c. NULL for any other object. */
struct ferry_bundle *bundle_of(PyObject *object);
bool bundle_is_intact(PyObject *object);

/* form.c */
bool form_take(struct form *form, PyObject *array, enum form_kind kind);
void form_forget(struct form *form);
void form_prefetch(const struct form *form);
bool form_holds(const struct form *form);
/* As after any change in place, a backward pass that needs the old values then fails. */
void form_note_write(const struct form *form);

/* guard.c. NULL for any other object. */
void *guard_of(PyObject *object);
bool guard_holds(void *context);
/* Whether it can tell that its storage was freed and allocated again at the same address. */
bool guard_is_sealed(const void *guard);
void guard_prefetch(const void *context);

/* shards.c. Both take None as NULL. */
int to_places(PyObject *object, void *result);
int to_relay(PyObject *object, void *result);

/* memory.c */
PyObject *memory_adopt(void *data);
int to_stream(PyObject *object, void *result);

#endif
