// SPDX-License-Identifier: MIT
/*
 * The receives whose tensors nobody has taken yet, in lines by the hash of their peer, step and key.
 * In `op = peer.recv(key)` the new receive is posted before the old one is dropped, so it may hold a
 * later tensor than the one that is then given back. The lines let _receive.py find and mend that.
 */
#include "core.h"

static struct line *line_of(const struct op_object *self)
{
	return &self->node->lines[(size_t)self->place.hash % LINES];
}

PyObject *op_join_line(struct op_object *self, PyObject *const *args, Py_ssize_t count)
{
	struct place *place = &self->place;
	struct line *line;

	if (count != 2 || place->owner)
		return PyErr_Format(PyExc_TypeError, "a receive joins one line, with its owner");
	place->hash = PyObject_Hash(args[0]);
	if (place->hash == -1)
		return NULL;
	place->owner = PyWeakref_NewRef(args[1], NULL);
	if (!place->owner)
		return NULL;
	line = line_of(self);
	place->returns = line->returns;
	place->older = line->newest;
	if (line->newest)
		line->newest->place.newer = self;
	line->newest = self;
	Py_RETURN_NONE;
}

void line_leave(struct op_object *self)
{
	struct place *place = &self->place;

	if (!place->owner)
		return;
	if (place->newer)
		place->newer->place.older = place->older;
	else
		line_of(self)->newest = place->older;
	if (place->older)
		place->older->place.newer = place->newer;
	Py_CLEAR(place->owner);
}

void line_count_return(struct op_object *self)
{
	line_of(self)->returns++;
}

bool line_has_changed(const struct op_object *self)
{
	return self->place.owner && self->place.returns != line_of(self)->returns;
}

PyObject *op_line(struct op_object *self, PyObject *unused)
{
	PyObject *owners = PyList_New(0);
	struct line *line = line_of(self);

	for (struct op_object *each = line->newest; owners && each; each = each->place.older) {
		if (each->place.hash != self->place.hash)
			continue;
		each->place.returns = line->returns;
		if (PyList_Append(owners, each->place.owner))
			Py_CLEAR(owners);
	}
	return owners;
}
