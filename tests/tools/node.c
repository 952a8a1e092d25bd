// SPDX-License-Identifier: GPL-2.0-only
/*
 * node [--fork] [NAME WHERE]...: an application for `ferry stats` and `ferry doctor` to look at.
 * Each pair opens a node. WHERE is "listen", "alone" or an address to connect to. To that peer it
 * sends three inline tensors of 100 bytes under two keys and a large one, and posts two receives.
 * The peer takes none. It then stays until it is killed.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <ferry/op.h>

static struct ferry_status why;

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "%s\n", why.message);
	exit(EXIT_FAILURE);
}

static void send_bytes(struct ferry_peer *peer, const char *key, int64_t bytes)
{
	static char data[1 << 20];
	struct ferry_tensor tensor = { data, .dtype = { FERRY_DTYPE_UINT, 8 }, 1, &bytes };
	struct ferry_op *op;

	must(ferry_send(peer, key, &tensor, NULL, &op, &why));
}

static void talk(struct ferry_node *node, const char *address)
{
	struct ferry_peer *peer;
	struct ferry_op *op;

	must(ferry_node_connect(node, address, FERRY_FOREVER, &peer, &why));
	send_bytes(peer, "a", 100);
	send_bytes(peer, "a", 100);
	send_bytes(peer, "b", 100);
	send_bytes(peer, "large", 1 << 20);
	must(ferry_recv(peer, "x", NULL, NULL, &op, &why));
	must(ferry_recv(peer, "y", NULL, NULL, &op, &why));
}

int main(int argc, char **argv)
{
	bool forks = argc > 1 && !strcmp(argv[1], "--fork");

	for (int i = 1 + forks; i + 1 < argc; i += 2) {
		bool listens = !strcmp(argv[i + 1], "listen");
		struct ferry_node_options options = { sizeof(options), argv[i],
						      listens ? "127.0.0.1:0" : NULL };
		struct ferry_node *node;

		must(ferry_node_open(&options, &node, &why));
		if (listens)
			fprintf(stderr, "listening on %s\n", ferry_node_address(node));
		else if (strcmp(argv[i + 1], "alone") != 0)
			talk(node, argv[i + 1]);
	}
	if (forks && !fork())
		fprintf(stderr, "child %d\n", prctl(PR_SET_PDEATHSIG, SIGKILL) ?: getpid());
	else
		fputs("ready\n", stderr);
	for (;;)
		pause();
}
