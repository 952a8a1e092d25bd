// SPDX-License-Identifier: MIT
/*
 * A server takes gradients from whichever worker has one, for whichever variable, and answers with
 * the variable's new value. It never learns how many workers there are, or accepts one.
 */
#include <ferry/ferry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_NS (30 * 1000000000ull)
#define WORKERS 3
#define VARIABLES 4
#define STEPS 5
#define LENGTH 50000

static struct ferry_status why;

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "%s: %s\n", ferry_code_name(code), why.message);
	exit(1);
}

static struct ferry_tensor vector(float *data)
{
	static const int64_t length = LENGTH;

	return (struct ferry_tensor){
		.data = data, .dtype = { FERRY_DTYPE_FLOAT, 32, 1 }, .rank = 1, .shape = &length
	};
}

static void finish(struct ferry_op *op)
{
	must(ferry_op_wait(op, TIMEOUT_NS, &why));
	ferry_op_release(op);
}

/* Whole numbers, so that their sum is the same in any order. */
static float gradient_of(int worker, int variable, int i)
{
	return (float)((worker + 1) * (variable + 1) + i % 7);
}

static int work(const char *address, int worker)
{
	static float gradient[LENGTH], value[LENGTH];
	const struct ferry_tensor from = vector(gradient), into = vector(value);
	struct ferry_op *push, *pull;
	struct ferry_node *node;
	struct ferry_peer *server;
	char key[32];

	must(ferry_node_open(NULL, &node, &why));
	must(ferry_node_connect(node, address, TIMEOUT_NS, &server, &why));
	for (int turn = 0; turn < STEPS * VARIABLES; turn++) {
		int variable = (turn + worker) % VARIABLES, steps = turn / VARIABLES + 1;

		for (int i = 0; i < LENGTH; i++)
			gradient[i] = gradient_of(worker, variable, i);
		snprintf(key, sizeof(key), "gradient/%d", variable);
		must(ferry_recv(server, "value", &into, NULL, &pull, &why));
		must(ferry_send(server, key, &from, NULL, &push, &why));
		finish(push);
		finish(pull);
		/* It holds this worker's gradients so far, and any number of the others'. */
		if (value[0] > -gradient[0] * (float)steps)
			return 1;
	}
	ferry_node_close(node);
	return 0;
}

static void serve_one(struct ferry_node *node, float variables[VARIABLES][LENGTH])
{
	static float gradient[LENGTH];
	struct ferry_tensor tensor = vector(gradient);
	struct ferry_op *request, *answer;
	unsigned long variable;

	must(ferry_recv_any(node, "gradient/", &tensor, NULL, &request, &why));
	must(ferry_op_wait(request, TIMEOUT_NS, &why));
	variable = strtoul(ferry_op_key(request) + strlen("gradient/"), NULL, 10) % VARIABLES;
	for (int i = 0; i < LENGTH; i++)
		variables[variable][i] -= gradient[i];

	tensor = vector(variables[variable]);
	must(ferry_send(ferry_op_peer(request), "value", &tensor, NULL, &answer, &why));
	finish(answer);
	ferry_op_release(request);
}

static bool has_every_gradient(const float *value, int variable)
{
	for (int i = 0; i < LENGTH; i++) {
		float sum = 0;

		for (int worker = 0; worker < WORKERS; worker++)
			sum += STEPS * gradient_of(worker, variable, i);
		if (value[i] != -sum)
			return false;
	}
	return true;
}

int main(void)
{
	static float variables[VARIABLES][LENGTH];
	char address[64];
	const struct ferry_node_options listening = { sizeof(listening), .listen = address };
	struct ferry_node *node;
	bool right = true;
	int status;

	snprintf(address, sizeof(address), "unix:/tmp/ferry-server-%d", (int)getpid());
	for (int worker = 0; worker < WORKERS; worker++)
		if (!fork())
			return work(address, worker);
	must(ferry_node_open(&listening, &node, &why));
	for (int i = 0; i < WORKERS * STEPS * VARIABLES; i++)
		serve_one(node, variables);
	while (wait(&status) > 0)
		right &= !status;
	ferry_node_close(node);

	for (int variable = 0; variable < VARIABLES; variable++)
		right &= has_every_gradient(variables[variable], variable);
	printf("%d gradients from %d workers add up %s\n", WORKERS * STEPS * VARIABLES, WORKERS,
	       right ? "right" : "wrong");
	return !right;
}
