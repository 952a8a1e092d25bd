/* SPDX-License-Identifier: MIT */
/* Turns the signals that end a program into failures, so that the peer can be told. */
#ifndef FERRY_TOOL_INTERRUPT_H
#define FERRY_TOOL_INTERRUPT_H

#include <ferry/status.h>

/* From now on SIGINT, SIGTERM and SIGHUP only make interrupt_check() fail. */
void interrupt_catch(void);
enum ferry_code interrupt_check(struct ferry_status *why);

/* Returns @status, or dies of the signal that was caught, as a shell expects. */
int interrupt_exit(int status);

#endif
