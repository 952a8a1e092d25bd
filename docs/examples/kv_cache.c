// SPDX-License-Identifier: MIT
/*
 * A prefill process hands one request's pages of a KV cache to a decode process. Every layer moves
 * under one key, each side has the pages where its own allocator put them, and a note rides along.
 */
#include <ferry/ferry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_NS (30 * 1000000000ull)
#define LAYERS 8
#define PAGE_TOKENS 16
#define HEAD_SIZE 128
#define PAGE_ELEMENTS ((size_t)PAGE_TOKENS * HEAD_SIZE)
#define PAGES 5

/* The pools need not be of one size. */
#define PREFILL_POOL_PAGES 64
#define DECODE_POOL_PAGES 256

static const int64_t prefill_pages[PAGES] = { 17, 18, 3, 60, 41 };
static const int64_t decode_pages[PAGES] = { 200, 7, 8, 9, 131 };

struct note {
	uint32_t tokens, first_token;
};

struct cache {
	int64_t shape[5];
	struct ferry_tensor pool;
};

static struct ferry_status why;

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "%s: %s\n", ferry_code_name(code), why.message);
	exit(1);
}

/* For each layer, the keys of every page and then their values. On a GPU only .device differs. */
static void cache_make(struct cache *cache, int64_t pool_pages)
{
	size_t bytes;

	*cache = (struct cache){
		.shape = { LAYERS, 2, pool_pages, PAGE_TOKENS, HEAD_SIZE },
		.pool = { .dtype = { FERRY_DTYPE_BFLOAT, 16, 1 },
			  .rank = 5,
			  .shape = cache->shape },
	};
	must(ferry_tensor_bytes(&cache->pool, &bytes, &why));
	must(ferry_alloc(cache->pool.device, bytes, &cache->pool.data, &why));
	memset(cache->pool.data, 0, bytes);
}

/* @part counts each layer's keys and values. */
static uint16_t *page_of(const struct cache *cache, int part, int64_t page)
{
	return (uint16_t *)cache->pool.data + (part * cache->shape[2] + page) * PAGE_ELEMENTS;
}

static uint16_t computed(int part, int position, size_t element)
{
	return (uint16_t)(1 + (size_t)(part * PAGES + position) * 701 + element);
}

static int prefill(const char *address)
{
	const struct ferry_blocks pages = { sizeof(pages), .axis = 2, PAGES, prefill_pages };
	const struct note note = { .tokens = 75, .first_token = 1917 };
	const struct ferry_op_options options = { sizeof(options), .blocks = &pages, .note = &note,
						  .note_bytes = sizeof(note) };
	struct ferry_node *node;
	struct ferry_peer *peer;
	struct ferry_op *op;
	struct cache cache;

	cache_make(&cache, PREFILL_POOL_PAGES);
	for (int part = 0; part < 2 * LAYERS; part++)
		for (int i = 0; i < PAGES; i++)
			for (size_t at = 0; at < PAGE_ELEMENTS; at++)
				page_of(&cache, part, prefill_pages[i])[at] = computed(part, i, at);

	must(ferry_node_open(NULL, &node, &why));
	must(ferry_node_connect(node, address, TIMEOUT_NS, &peer, &why));
	must(ferry_send(peer, "request/42", &cache.pool, &options, &op, &why));
	/* Once this returns, the pages can go to another request. */
	must(ferry_op_wait(op, TIMEOUT_NS, &why));
	ferry_op_release(op);
	ferry_node_close(node);
	ferry_free(cache.pool.data);
	return 0;
}

/* The request's pages hold what was computed, and every other page is as it was. */
static bool cache_is_right(const struct cache *cache)
{
	bool right = true;

	for (int page = 0; page < DECODE_POOL_PAGES; page++) {
		int i = 0;

		while (i < PAGES && decode_pages[i] != page)
			i++;
		for (int part = 0; part < 2 * LAYERS; part++)
			for (size_t at = 0; at < PAGE_ELEMENTS; at++)
				right &= page_of(cache, part, page)[at] ==
					 (i < PAGES ? computed(part, i, at) : 0);
	}
	return right;
}

static bool decode(const char *address)
{
	const struct ferry_node_options listening = { sizeof(listening), .listen = address };
	const struct ferry_blocks pages = { sizeof(pages), .axis = 2, PAGES, decode_pages };
	const struct ferry_op_options options = { sizeof(options), .blocks = &pages };
	struct ferry_result result = { sizeof(result) };
	struct note note = { 0 };
	struct ferry_node *node;
	struct ferry_peer *peer;
	struct ferry_op *op;
	struct cache cache;
	char form[64];
	bool right;

	cache_make(&cache, DECODE_POOL_PAGES);
	must(ferry_node_open(&listening, &node, &why));
	must(ferry_node_accept(node, TIMEOUT_NS, &peer, &why));
	must(ferry_recv(peer, "request/42", &cache.pool, &options, &op, &why));
	must(ferry_op_wait(op, TIMEOUT_NS, &why));
	must(ferry_op_result(op, &result, &why));

	if (result.note_bytes == sizeof(note))
		memcpy(&note, result.note, sizeof(note));
	right = cache_is_right(&cache) && note.first_token == 1917;
	printf("%s for %u tokens came %s by %s, with %u copies\n",
	       ferry_tensor_format(&result.tensor, form, sizeof(form)), note.tokens,
	       right ? "whole" : "wrong", ferry_path_name(result.path), result.copies);
	ferry_op_release(op);
	ferry_node_close(node);
	ferry_free(cache.pool.data);
	return right;
}

int main(void)
{
	char address[64];
	int status = 1;
	pid_t child;
	bool right;

	snprintf(address, sizeof(address), "unix:/tmp/ferry-kv-cache-%d", (int)getpid());
	child = fork();
	if (child <= 0)
		return child ? 1 : prefill(address);
	right = decode(address);
	waitpid(child, &status, 0);
	return !right || status;
}
