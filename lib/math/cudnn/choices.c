// SPDX-License-Identifier: MIT
/* A search tree whose key is all that can change which algorithm wins. */
#include "math/cudnn/choices.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Shapes that never repeat must not fill memory: past this many, all are forgotten. */
#define MAX_CHOICES 16384

struct choice {
	/* Of one type, so that there is no padding to compare. */
	struct {
		uint64_t pass, element, groups, flags, scratch_limit_bytes;
		struct {
			uint64_t padding, stride, dilation;
		} spatial[FERRY_ARRAY_MAX_SPATIAL];
		struct {
			uint64_t shape[FERRY_ARRAY_MAX_RANK], strides[FERRY_ARRAY_MAX_RANK];
		} arrays[3];
	} key;
	int32_t algorithm;
};

struct choices {
	pthread_mutex_t lock;
	void *tree;
	size_t count;
};

static struct choice choice_for(const struct ferry_call *call, const struct ferry_conv_call *job)
{
	const struct ferry_array *arrays[] = { &job->x, &job->w, &job->y };
	const struct ferry_conv *conv = &job->conv;
	struct choice choice = { { job->pass, call->element->kind, conv->groups, conv->flags,
				   conv->scratch_limit_bytes } };

	for (size_t i = 0; i < FERRY_ARRAY_MAX_SPATIAL; i++) {
		choice.key.spatial[i].padding = conv->padding[i];
		choice.key.spatial[i].stride = conv->stride[i];
		choice.key.spatial[i].dilation = conv->dilation[i];
	}
	for (size_t i = 0; i < ARRAY_SIZE(arrays); i++) {
		memcpy(choice.key.arrays[i].shape, arrays[i]->shape, sizeof(arrays[i]->shape));
		memcpy(choice.key.arrays[i].strides, arrays[i]->strides,
		       sizeof(arrays[i]->strides));
	}
	return choice;
}

static int compare(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct choice, algorithm));
}

static enum ferry_code create(void *executor, void **resource, struct ferry_status *why)
{
	struct choices *choices = calloc(1, sizeof(*choices));

	if (!choices)
		return ferry_out_of_memory(why);
	pthread_mutex_init(&choices->lock, NULL);
	*resource = choices;
	return FERRY_OK;
}

static void destroy(void *resource)
{
	struct choices *choices = resource;

	tdestroy(choices->tree, free);
	pthread_mutex_destroy(&choices->lock);
	free(choices);
}

static struct choices *lock_choices(struct ferry_call *call)
{
	static const struct ferry_resource_type type = { sizeof(type), create, destroy };
	struct choices *choices = NULL;

	ferry_call_step(call, ferry_executor_resource, ferry_stream_executor(call->stream), &type,
			(void **)&choices);
	if (choices)
		pthread_mutex_lock(&choices->lock);
	return choices;
}

int32_t ferry_choice_recall(struct ferry_call *call, const struct ferry_conv_call *job)
{
	struct choice wanted = choice_for(call, job), **found;
	struct choices *choices = lock_choices(call);

	if (!choices)
		return 0;
	found = tfind(&wanted, &choices->tree, compare);
	if (found)
		wanted.algorithm = (*found)->algorithm;
	pthread_mutex_unlock(&choices->lock);
	return wanted.algorithm;
}

/* Without memory it is only timed again. */
static void insert(struct choices *choices, const struct choice *choice)
{
	struct choice *copy = malloc(sizeof(*copy)), **slot;

	if (!copy)
		return;
	*copy = *choice;
	slot = tsearch(copy, &choices->tree, compare);
	if (slot)
		(*slot)->algorithm = choice->algorithm;
	if (slot && *slot == copy)
		choices->count++;
	else
		free(copy);
}

void ferry_choice_remember(struct ferry_call *call, const struct ferry_conv_call *job,
			   int32_t algorithm)
{
	struct choice choice = choice_for(call, job);
	struct choices *choices = lock_choices(call);

	if (!choices)
		return;
	if (choices->count == MAX_CHOICES) {
		tdestroy(choices->tree, free);
		choices->tree = NULL;
		choices->count = 0;
	}
	choice.algorithm = algorithm;
	insert(choices, &choice);
	pthread_mutex_unlock(&choices->lock);
}
