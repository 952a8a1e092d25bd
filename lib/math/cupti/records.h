/* SPDX-License-Identifier: MIT */
/* Turns CUPTI's records into spans, and finds the Ferry stream that each was queued on. */
#ifndef FERRY_MATH_CUPTI_RECORDS_H
#define FERRY_MATH_CUPTI_RECORDS_H

#include <cupti.h>
#include <ferry/trace.h>

/* A listener that follows which stream each thread is queuing on. */
extern const struct ferry_listener_options ferry_cupti_listener;

/* Call it before adding the listener, which missed the ends of spans while it was away. */
void ferry_cupti_forget_spans(void);

/* CUPTI's callback for calls of the driver and the runtime. */
void CUPTIAPI ferry_cupti_note_call(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id,
				    const void *data);

void ferry_cupti_emit(const CUpti_Activity *record);

#endif
