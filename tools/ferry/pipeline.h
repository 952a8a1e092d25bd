/* SPDX-License-Identifier: MIT */
/* What `ferry send` and `ferry recv` share: their options, and moving a file's tensors in order. */
#ifndef FERRY_TOOL_PIPELINE_H
#define FERRY_TOOL_PIPELINE_H

#include "channel.h"
#include "host_view.h"
#include "tally.h"

struct pipeline_options {
	struct channel_options channel;
	struct ferry_device device;
	uint64_t buffer_bytes;
	bool json;
};

/* For argp's children. The input of the first is a pipeline_options. */
extern const struct argp_child pipeline_argp_children[];

/* One end of a file's transfer. */
struct pipeline {
	struct pipeline_options options;
	enum direction direction;
	struct host_view view;
	struct channel channel;
	struct tally tally;
};

/* Opens the device and the node. End with pipeline_close(), after a failure too. */
enum ferry_code pipeline_open(struct pipeline *pipeline, const struct pipeline_options *options,
			      enum direction direction, struct ferry_status *why);
/* Prints the result if @code is FERRY_OK, and otherwise tells the peer. */
void pipeline_close(struct pipeline *pipeline, enum ferry_code code,
		    const struct ferry_status *why);

/* @access_file reads or writes the tensors' bytes, in order, at offsets from the header's end. */
enum ferry_code pipeline_run(struct pipeline *pipeline, const struct safetensors *contents,
			     chunk_fn *access_file, void *file, struct ferry_status *why);

#endif
