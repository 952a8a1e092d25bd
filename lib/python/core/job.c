// SPDX-License-Identifier: MIT
/* Jobs. The object of a job's node stands for the job too, and holds its store. */
#include "core.h"

/* The store is a _job.StoreCalls, which gives a code and a text and does not raise. */
static enum ferry_code call_store(void *store, const char *key, const char *value, char *answer,
				  struct ferry_status *why)
{
	PyGILState_STATE state = PyGILState_Ensure();
	PyObject *result = PyObject_CallMethod(store, "call", "sz", key, value);
	const char *text = "the store gave no answer";
	enum ferry_code code;

	if (!result || !PyArg_ParseTuple(result, "is", &code, &text)) {
		code = FERRY_UNAVAILABLE;
		PyErr_Clear();
	}
	if (code && why)
		snprintf(why->message, sizeof(why->message), "%s", text);
	if (!code && answer)
		snprintf(answer, FERRY_STORE_TEXT_SIZE, "%s", text);
	Py_XDECREF(result);
	PyGILState_Release(state);
	return code;
}

static enum ferry_code put(const char *key, const char *value, uint64_t timeout_ns, void *store,
			   struct ferry_status *why)
{
	return call_store(store, key, value, NULL, why);
}

static enum ferry_code get(const char *key, char *value, uint64_t timeout_ns, void *store,
			   struct ferry_status *why)
{
	return call_store(store, key, NULL, value, why);
}

static int to_store(PyObject *object, void *result)
{
	struct ferry_store *store = result;

	*store = (struct ferry_store){ sizeof(*store), .put = put, .get = get };
	return object == Py_None ||
	       PyArg_ParseTuple(object, "Oiiizz:store", &store->context, &store->rank,
				&store->ranks, &store->flags, &store->prefix, &store->host);
}

static PyObject *join_job(PyObject *module, PyObject *args)
{
	struct ferry_node_options node;
	struct ferry_job_options options = { sizeof(options), .node = &node };
	struct ferry_store store;
	struct ferry_status why;
	struct ferry_job *job;
	enum ferry_code code;
	uint64_t timeout_ns;

	if (!PyArg_ParseTuple(args, "O&O&izzzziO&:Job", to_node_options, &node, to_store, &store,
			      &options.source, &options.members, &options.self, &options.network,
			      &options.advertise, &options.port_offset, to_uint64, &timeout_ns))
		return NULL;
	options.store = store.context ? &store : NULL;
	WITHOUT_GIL(code = ferry_job_join(&options, timeout_ns, &job, &why));
	if (code)
		return raise_status(&why);
	return Py_BuildValue("NIIs", node_adopt(ferry_job_node(job), job, store.context),
			     ferry_job_rank(job), ferry_job_size(job),
			     ferry_job_source_name(ferry_job_source(job)));
}

static int to_job(PyObject *object, void *result)
{
	struct node_object *node = (void *)object;

	if (Py_TYPE(object) != node_type || !node->job) {
		PyErr_SetString(PyExc_TypeError, "it is not a job's node");
		return 0;
	}
	*(struct node_object **)result = node;
	return 1;
}

static PyObject *job_peer(PyObject *module, PyObject *args)
{
	struct node_object *node;
	struct ferry_status why;
	struct ferry_peer *peer;
	enum ferry_code code;
	uint64_t timeout_ns;
	int rank, anew;

	if (!PyArg_ParseTuple(args, "O&ipO&", to_job, &node, &rank, &anew, to_uint64, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = anew ? ferry_job_reconnect(node->job, rank, timeout_ns, &peer, &why) :
				  ferry_job_peer(node->job, rank, timeout_ns, &peer, &why));
	return code ? raise_status(&why) : peer_adopt(node, peer);
}

static PyObject *job_find(PyObject *module, PyObject *args)
{
	struct node_object *node;
	struct ferry_status why;
	enum ferry_code code;
	uint64_t timeout_ns;
	const char *name;
	uint32_t rank;

	if (!PyArg_ParseTuple(args, "O&sO&", to_job, &node, &name, to_uint64, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = ferry_job_find(node->job, name, timeout_ns, &rank, &why));
	return code ? raise_status(&why) : PyLong_FromUnsignedLong(rank);
}

static PyObject *job_rank_of(PyObject *module, PyObject *args)
{
	struct node_object *node;
	struct peer_object *peer;
	struct ferry_status why;
	enum ferry_code code;
	uint32_t rank;

	if (!PyArg_ParseTuple(args, "O&O!", to_job, &node, peer_type, &peer) || !peer_enter(peer))
		return NULL;
	WITHOUT_GIL(code = ferry_job_rank_of(node->job, peer->peer, &rank, &why));
	peer_leave(peer);
	return code ? raise_status(&why) : PyLong_FromUnsignedLong(rank);
}

static PyObject *job_member(PyObject *module, PyObject *args)
{
	struct ferry_member member = { sizeof(member) };
	struct node_object *node;
	struct ferry_status why;
	enum ferry_code code;
	uint64_t timeout_ns;
	int rank;

	if (!PyArg_ParseTuple(args, "O&iO&", to_job, &node, &rank, to_uint64, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = ferry_job_describe(node->job, rank, timeout_ns, &member, &why));
	if (code)
		return raise_status(&why);
	return Py_BuildValue("NN", from_text(member.name), from_text(member.address));
}

static PyObject *job_barrier(PyObject *module, PyObject *args)
{
	struct node_object *node;
	struct ferry_status why;
	enum ferry_code code;
	uint64_t timeout_ns;

	if (!PyArg_ParseTuple(args, "O&O&", to_job, &node, to_uint64, &timeout_ns))
		return NULL;
	WITHOUT_GIL(code = ferry_job_barrier(node->job, timeout_ns, &why));
	return code ? raise_status(&why) : Py_NewRef(Py_None);
}

PyMethodDef job_functions[] = {
	{ "join_job", join_job, METH_VARARGS },
	{ "job_peer", job_peer, METH_VARARGS },
	{ "job_find", job_find, METH_VARARGS },
	{ "job_rank_of", job_rank_of, METH_VARARGS },
	{ "job_member", job_member, METH_VARARGS },
	{ "job_barrier", job_barrier, METH_VARARGS },
	{ 0 },
};
