// SPDX-License-Identifier: MIT
/* Turns the signals that end a program into failures, so that the peer can be told. */
#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "cli.h"

static atomic_int caught;

static void note_signal(int number)
{
	caught = number;
}

void interrupt_catch(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	const struct sigaction action = { .sa_handler = note_signal, .sa_flags = SA_RESTART };

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		struct sigaction before;

		/* What nohup ignores stays ignored. */
		if (!sigaction(numbers[i], NULL, &before) && before.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
	}
}

enum ferry_code interrupt_check(struct ferry_status *why)
{
	if (!caught)
		return FERRY_OK;
	return fail(why, FERRY_CANCELLED, "stopped by a signal (%s)", strsignal(caught));
}

int interrupt_exit(int status)
{
	if (caught && status) {
		signal(caught, SIG_DFL);
		raise(caught);
	}
	return status;
}
