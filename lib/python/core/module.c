// SPDX-License-Identifier: MIT
/* The module, and what concerns the whole process. */
#include "core.h"

#include <sys/uio.h>
#include <unistd.h>

PyTypeObject *node_type, *peer_type, *op_type, *footprint_type, *bundle_type;

static PyObject *counters(PyObject *module, PyObject *unused)
{
	PyObject *values = PyDict_New();
	const char *name;

	for (int counter = 0; values && (name = ferry_counter_name(counter)); counter++) {
		PyObject *value = PyLong_FromUnsignedLongLong(ferry_counter_read(counter));

		if (!value || PyDict_SetItemString(values, name, value))
			Py_CLEAR(values);
		Py_XDECREF(value);
	}
	return values;
}

static PyObject *name_of(PyObject *module, PyObject *args)
{
	const char *kind;
	int number;

	if (!PyArg_ParseTuple(args, "si", &kind, &number))
		return NULL;
	if (!strcmp(kind, "path"))
		return from_text(ferry_path_name(number));
	if (!strcmp(kind, "transport"))
		return from_text(ferry_transport_name(number));
	return from_text(ferry_job_source_name(number));
}

static pid_t logging_process;

/* A line fits PIPE_BUF, so it is written whole or, if nobody has read for long, not at all. */
static void write_line(enum ferry_log_level level, const char *line, void *fd)
{
	const struct iovec parts[] = { { (char *)line, strnlen(line, PIPE_BUF - 1) }, { "\n", 1 } };

	/* A forked child has its parent's pipe. */
	if (getpid() == logging_process)
		(void)!writev((int)(intptr_t)fd, parts, 2);
}

static PyObject *log_to(PyObject *module, PyObject *descriptor)
{
	intptr_t fd = PyObject_AsFileDescriptor(descriptor);

	if (fd < 0)
		return NULL;
	logging_process = getpid();
	ferry_log_set(FERRY_LOG_ERROR, write_line, (void *)fd);
	Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
	{ "counters", counters, METH_NOARGS },
	{ "log_to", log_to, METH_O },
	{ "name_of", name_of, METH_VARARGS },
	{ 0 },
};

static struct PyModuleDef definition = {
	PyModuleDef_HEAD_INIT,
	.m_name = "ferry._core",
	.m_size = -1,
	.m_methods = functions,
};

static int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
	*type = (PyTypeObject *)PyType_FromSpec(spec);
	return *type ? PyModule_AddType(module, *type) : -1;
}

#define ADD_CONSTANT(module, name) PyModule_AddIntConstant(module, #name, FERRY_##name)

PyMODINIT_FUNC PyInit__core(void)
{
	PyObject *module = PyModule_Create(&definition);

	if (!module || add_type(module, &node_spec, &node_type) ||
	    add_type(module, &peer_spec, &peer_type) || add_type(module, &op_spec, &op_type) ||
	    add_type(module, &footprint_spec, &footprint_type) ||
	    add_type(module, &bundle_spec, &bundle_type) ||
	    PyModule_AddFunctions(module, node_functions) ||
	    PyModule_AddFunctions(module, job_functions) ||
	    PyModule_AddFunctions(module, post_functions) ||
	    PyModule_AddFunctions(module, dlpack_functions) ||
	    PyModule_AddFunctions(module, memory_functions) ||
	    PyModule_AddFunctions(module, guard_functions) ||
	    PyModule_AddFunctions(module, line_functions) ||
	    PyModule_AddFunctions(module, footprint_functions) ||
	    PyModule_AddFunctions(module, bundle_functions) ||
	    PyModule_AddFunctions(module, form_functions) ||
	    PyModule_AddFunctions(module, shard_functions) || ADD_CONSTANT(module, SHARDS_ATOMIC) ||
	    PyModule_AddStringConstant(module, "VERSION", ferry_version()) ||
	    ADD_CONSTANT(module, WITH_CUDA) || ADD_CONSTANT(module, WITH_VERBS) ||
	    ADD_CONSTANT(module, NODE_FORCE_COPY) || ADD_CONSTANT(module, NODE_TLS) ||
	    ADD_CONSTANT(module, NODE_MAP_GPU) || ADD_CONSTANT(module, SELECT_WAIT) ||
	    ADD_CONSTANT(module, BUNDLE_ONE_USE) || ADD_CONSTANT(module, MAX_RANGES) ||
	    ADD_CONSTANT(module, OP_READABLE) || ADD_CONSTANT(module, OP_WRITABLE) ||
	    PyModule_AddIntConstant(module, "TOKEN_BYTES", sizeof(struct ferry_token)) ||
	    ADD_CONSTANT(module, OP_CONFIRM) || ADD_CONSTANT(module, OP_PARTIAL) ||
	    ADD_CONSTANT(module, MEMBER_CONVERTIBLE) || ADD_CONSTANT(module, MEMBER_OPTIONAL) ||
	    ADD_CONSTANT(module, MAX_MEMBERS) || ADD_CONSTANT(module, MAX_BLOCKS) ||
	    ADD_CONSTANT(module, MAX_MEMBER_NAME_LENGTH) || ADD_CONSTANT(module, OP_LEND) ||
	    ADD_CONSTANT(module, OP_FINISH_FETCHES) || ADD_CONSTANT(module, SELECT_OR_NEWER) ||
	    ADD_CONSTANT(module, STORE_ONE_HOST) || ADD_CONSTANT(module, STORE_TRUSTED))
		Py_CLEAR(module);
	return module;
}
