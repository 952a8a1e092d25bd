// SPDX-License-Identifier: MIT
/* Two processes: the child sends a tensor by name, and the parent receives and checks it. */
#include <ferry/ferry.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_NS (30 * 1000000000ull)
#define ROWS 1024
#define COLUMNS 4096

static struct ferry_status why;

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "%s: %s\n", ferry_code_name(code), why.message);
	exit(1);
}

static int send_tensor(const char *address)
{
	const int64_t shape[] = { ROWS, COLUMNS };
	struct ferry_tensor tensor = { .dtype = { FERRY_DTYPE_FLOAT, 32, 1 },
				       .rank = 2,
				       .shape = shape };
	struct ferry_node *node;
	struct ferry_peer *peer;
	struct ferry_op *op;

	/* Any memory will do. Ferry's own is the fastest. */
	must(ferry_alloc(tensor.device, sizeof(float) * ROWS * COLUMNS, &tensor.data, &why));
	for (int i = 0; i < ROWS * COLUMNS; i++)
		((float *)tensor.data)[i] = (float)i;

	must(ferry_node_open(NULL, &node, &why));
	must(ferry_node_connect(node, address, TIMEOUT_NS, &peer, &why));
	must(ferry_send(peer, "layer3/kv", &tensor, NULL, &op, &why));
	must(ferry_op_wait(op, TIMEOUT_NS, &why));
	ferry_op_release(op);
	ferry_node_close(node);
	ferry_free(tensor.data);
	return 0;
}

static bool receive_tensor(const char *address)
{
	const struct ferry_node_options options = { .size = sizeof(options), .listen = address };
	struct ferry_result result = { .size = sizeof(result) };
	struct ferry_node *node;
	struct ferry_peer *peer;
	struct ferry_op *op;
	char form[64];
	bool right;

	must(ferry_node_open(&options, &node, &why));
	must(ferry_node_accept(node, TIMEOUT_NS, &peer, &why));
	/* With no destination, the receive allocates whatever shape comes. */
	must(ferry_recv(peer, "layer3/kv", NULL, NULL, &op, &why));
	must(ferry_op_wait(op, TIMEOUT_NS, &why));
	must(ferry_op_result(op, &result, &why));

	right = result.bytes == sizeof(float) * ROWS * COLUMNS;
	for (int i = 0; right && i < ROWS * COLUMNS; i++)
		right = ((float *)result.tensor.data)[i] == (float)i;
	printf("%s came %s by %s, with %u copies\n",
	       ferry_tensor_format(&result.tensor, form, sizeof(form)), right ? "whole" : "wrong",
	       ferry_path_name(result.path), result.copies);
	ferry_op_release(op);
	ferry_node_close(node);
	return right;
}

int main(void)
{
	char address[64];
	int status = 1;
	pid_t child;
	bool right;

	snprintf(address, sizeof(address), "unix:/tmp/ferry-example-%d", (int)getpid());
	child = fork();
	if (child <= 0)
		return child ? 1 : send_tensor(address);
	right = receive_tensor(address);
	waitpid(child, &status, 0);
	return !right || status;
}
