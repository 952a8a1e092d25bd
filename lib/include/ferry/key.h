/* SPDX-License-Identifier: MIT */
/*
 * TensorFlow's five-part keys: "SOURCE;INCARNATION;DESTINATION;NAME;FRAME:ITERATION". Ferry itself
 * takes any text as a key; these calls are for programs that want that form.
 */
#ifndef FERRY_KEY_H
#define FERRY_KEY_H

#include <ferry/op.h>

FERRY_BEGIN_DECLS

/**
 * struct ferry_key_parts - The parts of a key. None of the texts holds a ';'.
 * @source: A full device name, such as "/job:worker/replica:0/task:1/device:GPU:0". The older
 *          ending "/cpu:0" is accepted too.
 * @incarnation: The source's, written as 16 hexadecimal digits.
 * @destination: A full device name.
 * @name: The edge's name; not empty.
 * @frame: The frame's id.
 * @iteration: The iteration within the frame.
 */
struct ferry_key_parts {
	const char *source;
	uint64_t incarnation;
	const char *destination;
	const char *name;
	uint64_t frame;
	int64_t iteration;
};

/**
 * ferry_key_make() - Join the parts of a key.
 * @parts: The parts.
 * @key: Receives the key. FERRY_MAX_KEY_LENGTH + 1 bytes are always enough.
 * @size: The size of @key.
 * @why: The cause of a failure.
 *
 * Return: FERRY_INVALID_ARGUMENT for a malformed part, FERRY_OUT_OF_RANGE if the key is too long.
 */
FERRY_API enum ferry_code ferry_key_make(const struct ferry_key_parts *parts, char *key,
					 size_t size, struct ferry_status *why);

/**
 * ferry_key_parse() - Split a key into its parts.
 * @key: The key.
 * @parts: Receives the parts, whose texts point into @storage.
 * @storage: At least as large as @key with its terminator.
 * @size: The size of @storage.
 * @why: The cause of a failure.
 *
 * Return: FERRY_INVALID_ARGUMENT for a malformed key, FERRY_OUT_OF_RANGE if it is too long.
 */
FERRY_API enum ferry_code ferry_key_parse(const char *key, struct ferry_key_parts *parts,
					  char *storage, size_t size, struct ferry_status *why);

FERRY_END_DECLS

#endif
