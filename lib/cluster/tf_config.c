// SPDX-License-Identifier: MIT
/*
 * TF_CONFIG: {"cluster": {TYPE: TASKS, ...}, "task": {"type": TYPE, "index": N}}. TASKS is an array
 * of addresses, or an object from indexes to addresses, which may leave tasks out. Ranks follow the
 * types in a fixed order and then the indexes, so the order of the text does not matter.
 */
#include <ferry/loader.h>

#include "cluster/roll.h"

#if __has_include(<yajl/yajl_tree.h>)

#include <stdio.h>
#include <string.h>
#include <yajl/yajl_tree.h>

/* yajl frees a tree by recursion. */
#define MAX_DEPTH 64

struct yajl {
	__typeof__(yajl_tree_parse) *parse;
	__typeof__(yajl_tree_free) *free;
};

/* One member of a JSON object or array, as it is sorted. */
struct item {
	const char *key;
	uint32_t order;
	yajl_val value;
};

static const char *const first_types[] = { "chief", "master", "worker", "ps", "evaluator" };

static int compare_items(const void *left_item, const void *right_item)
{
	const struct item *left = left_item, *right = right_item;

	if (left->order != right->order)
		return left->order < right->order ? -1 : 1;
	return strcmp(left->key, right->key);
}

static yajl_val field(yajl_val object, const char *key)
{
	for (size_t i = 0; YAJL_IS_OBJECT(object) && i < object->u.object.len; i++)
		if (!strcmp(object->u.object.keys[i], key))
			return object->u.object.values[i];
	return NULL;
}

/* A name that is too long for @name is still too long for a member. */
static void name_task(const char *type, uint32_t index, char name[FERRY_STORE_TEXT_SIZE])
{
	snprintf(name, FERRY_STORE_TEXT_SIZE, "%s:%u", type, index);
}

static enum ferry_code add_task(struct ferry_roll *roll, const char *type, const struct item *task,
				struct ferry_status *why)
{
	const char *address = YAJL_GET_STRING(task->value);
	char name[FERRY_STORE_TEXT_SIZE];

	name_task(type, task->order, name);
	if (!address)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the address of %s is not a string",
				  name);
	if (!strncmp(address, "grpc://", strlen("grpc://")))
		address += strlen("grpc://");
	return ferry_roll_add(roll, name, address, why);
}

static enum ferry_code add_tasks(struct ferry_roll *roll, const char *type, yajl_val given,
				 struct ferry_status *why)
{
	bool sparse = YAJL_IS_OBJECT(given);
	enum ferry_code code = FERRY_OK;
	struct item *tasks;
	size_t count;

	if (!sparse && !YAJL_IS_ARRAY(given))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "\"%.100s\" is neither an array nor an object", type);
	count = sparse ? given->u.object.len : given->u.array.len;
	tasks = calloc(count + 1, sizeof(*tasks));
	if (!tasks)
		return ferry_fail_no_memory(why, "a list of tasks");
	for (size_t i = 0; !code && i < count; i++) {
		tasks[i] = sparse ? (struct item){ given->u.object.keys[i], 0,
						   given->u.object.values[i] } :
				    (struct item){ "", i, given->u.array.values[i] };
		if (sparse && !ferry_parse_number(tasks[i].key, &tasks[i].order))
			code = ferry_fail(
				why, FERRY_INVALID_ARGUMENT,
				"\"%.100s\" has the key \"%.100s\", which is not an index", type,
				tasks[i].key);
	}
	if (!code)
		qsort(tasks, count, sizeof(*tasks), compare_items);
	for (size_t i = 0; !code && i < count; i++)
		code = add_task(roll, type, &tasks[i], why);
	free(tasks);
	return code;
}

static enum ferry_code add_cluster(struct ferry_roll *roll, yajl_val cluster,
				   struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	struct item *types;
	size_t count;

	if (!YAJL_IS_OBJECT(cluster))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it has no object \"cluster\"");
	count = cluster->u.object.len;
	types = calloc(count + 1, sizeof(*types));
	if (!types)
		return ferry_fail_no_memory(why, "a list of tasks");
	for (size_t i = 0; i < count; i++) {
		types[i] =
			(struct item){ cluster->u.object.keys[i], 0, cluster->u.object.values[i] };
		while (types[i].order < ARRAY_SIZE(first_types) &&
		       strcmp(types[i].key, first_types[types[i].order]) != 0)
			types[i].order++;
	}
	qsort(types, count, sizeof(*types), compare_items);
	for (size_t i = 0; !code && i < count; i++)
		code = add_tasks(roll, types[i].key, types[i].value, why);
	free(types);
	return code;
}

static enum ferry_code read_task(struct ferry_roll *roll, yajl_val task, struct ferry_status *why)
{
	yajl_val type = field(task, "type"), index = field(task, "index");
	char name[FERRY_STORE_TEXT_SIZE];
	uint32_t number = 0;

	if (!YAJL_IS_STRING(type))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "its task has no string \"type\"");
	if (index && !(YAJL_IS_NUMBER(index) && ferry_parse_number(index->u.number.r, &number)) &&
	    !(YAJL_IS_STRING(index) && ferry_parse_number(index->u.string, &number)))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "its task's \"index\" is not a whole number from 0");
	name_task(type->u.string, number, name);
	if (snprintf(roll->self, sizeof(roll->self), "%s", name) > FERRY_MAX_NAME_LENGTH)
		return ferry_check_name(name, 0, why);
	if (strcmp(type->u.string, "evaluator") != 0)
		return FERRY_OK;
	/* An evaluator is often left out of the cluster. It can still dial the others. */
	for (uint32_t rank = 0; rank < roll->count; rank++)
		if (!strcmp(roll->entries[rank].name, name))
			return FERRY_OK;
	return ferry_roll_add(roll, name, "", why);
}

static bool is_too_deep(const char *json)
{
	bool quoted = false;
	int depth = 0;

	for (; *json && depth <= MAX_DEPTH; json++) {
		if (quoted && *json == '\\' && json[1])
			json++;
		else if (*json == '"')
			quoted = !quoted;
		else if (!quoted)
			depth += (*json == '[' || *json == '{') - (*json == ']' || *json == '}');
	}
	return depth > MAX_DEPTH;
}

enum ferry_code ferry_tf_config_read(const char *json, struct ferry_roll *roll,
				     struct ferry_status *why)
{
	static const struct ferry_symbol symbols[] = {
		{ "yajl_tree_parse", offsetof(struct yajl, parse) },
		{ "yajl_tree_free", offsetof(struct yajl, free) },
	};
	char complaint[256] = "";
	enum ferry_code code;
	struct yajl yajl;
	yajl_val root;

	if (is_too_deep(json))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it is nested deeper than the limit of %d", MAX_DEPTH);
	code = ferry_library_bind(FERRY_LIBRARY_YAJL, symbols, ARRAY_SIZE(symbols), &yajl, why);
	if (code)
		return code;
	root = yajl.parse(json, complaint, sizeof(complaint));
	if (!root)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it is not JSON: %.*s",
				  (int)strcspn(complaint, "\n"), complaint);
	code = add_cluster(roll, field(root, "cluster"), why);
	if (!code && field(root, "task"))
		code = read_task(roll, field(root, "task"), why);
	yajl.free(root);
	return code;
}

#else

enum ferry_code ferry_tf_config_read(const char *json, struct ferry_roll *roll,
				     struct ferry_status *why)
{
	return ferry_fail_from(
		why, FERRY_FAILED_PRECONDITION, FERRY_SOURCE_LOADER, FERRY_LOAD_NOT_BUILT,
		"this build reads no JSON; install libyajl-dev and build Ferry again");
}

#endif
