// SPDX-License-Identifier: MIT
/* The kernel's RDMA netlink, through libnl, which is opened at run time. */
#include "soft_roce.h"

#include <ferry/loader.h>

#include "cli.h"

#if FERRY_WITH_VERBS
#include <errno.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <rdma/rdma_netlink.h>
#include <string.h>

#define NL_FUNCTIONS(X)       \
	X(nl_cb_alloc)        \
	X(nl_cb_err)          \
	X(nl_cb_put)          \
	X(nl_cb_set)          \
	X(nl_connect)         \
	X(nl_geterror)        \
	X(nl_recvmsgs)        \
	X(nl_send_auto)       \
	X(nl_socket_alloc)    \
	X(nl_socket_free)     \
	X(nla_get_u32)        \
	X(nla_put_string)     \
	X(nla_put_u32)        \
	X(nla_strcmp)         \
	X(nlmsg_alloc_simple) \
	X(nlmsg_find_attr)    \
	X(nlmsg_free)         \
	X(nlmsg_hdr)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member. */
#define POINTER(name) __typeof__(name) *name;
#define SYMBOL(name) { #name, offsetof(struct nl, name) },

static struct nl {
	NL_FUNCTIONS(POINTER)
} nl;

struct request {
	struct nl_msg *message;
	int error; /* the kernel's own, which libnl's codes would blur */
	const char *wanted; /* a device's name */
	int64_t index; /* of that device, or -1 */
};

static int note_error(struct sockaddr_nl *sender, struct nlmsgerr *answer, void *context)
{
	((struct request *)context)->error = -answer->error;
	return NL_STOP;
}

static int note_device(struct nl_msg *answer, void *context)
{
	struct nlmsghdr *header = nl.nlmsg_hdr(answer);
	struct nlattr *name = nl.nlmsg_find_attr(header, 0, RDMA_NLDEV_ATTR_DEV_NAME);
	struct nlattr *index = nl.nlmsg_find_attr(header, 0, RDMA_NLDEV_ATTR_DEV_INDEX);
	struct request *request = context;

	if (request->wanted && name && index && !nl.nla_strcmp(name, request->wanted))
		request->index = nl.nla_get_u32(index);
	return NL_OK;
}

static enum ferry_code begin(struct request *request, int command, int flags,
			     struct ferry_status *why)
{
	static const struct ferry_symbol symbols[] = { NL_FUNCTIONS(SYMBOL) };
	enum ferry_code code =
		ferry_library_bind(FERRY_LIBRARY_NL, symbols, ARRAY_SIZE(symbols), &nl, why);

	if (code)
		return code;
	request->message = nl.nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), flags);
	return request->message ? FERRY_OK : fail(why, FERRY_RESOURCE_EXHAUSTED, "out of memory");
}

/* Returns libnl's result. */
static int converse(struct nl_sock *socket, struct nl_cb *callbacks, struct request *request)
{
	int result = nl.nl_connect(socket, NETLINK_RDMA);

	if (result < 0) {
		request->error = errno;
		return result;
	}
	nl.nl_cb_err(callbacks, NL_CB_CUSTOM, note_error, request);
	nl.nl_cb_set(callbacks, NL_CB_VALID, NL_CB_CUSTOM, note_device, request);
	result = nl.nl_send_auto(socket, request->message);
	return result < 0 ? result : nl.nl_recvmsgs(socket, callbacks);
}

/* Sends the message unless building it has failed with @result, and frees it. */
static enum ferry_code finish(struct request *request, int result, struct ferry_status *why)
{
	struct nl_cb *callbacks = nl.nl_cb_alloc(NL_CB_DEFAULT);
	struct nl_sock *socket = nl.nl_socket_alloc();

	if (!result)
		result = socket && callbacks ? converse(socket, callbacks, request) : -NLE_NOMEM;
	nl.nl_socket_free(socket);
	nl.nl_cb_put(callbacks);
	nl.nlmsg_free(request->message);
	errno = request->error;
	if (errno)
		return fail_errno(why, "the kernel answers");
	return result < 0 ? fail(why, FERRY_UNKNOWN, "netlink: %s", nl.nl_geterror(result)) :
			    FERRY_OK;
}

enum ferry_code soft_roce_add(const char *device, const char *interface, struct ferry_status *why)
{
	struct request request = { 0 };
	enum ferry_code code = begin(&request, RDMA_NLDEV_CMD_NEWLINK, 0, why);
	int result;

	if (code)
		return code;
	result = nl.nla_put_string(request.message, RDMA_NLDEV_ATTR_DEV_NAME, device)	      ?:
			 nl.nla_put_string(request.message, RDMA_NLDEV_ATTR_LINK_TYPE, "rxe") ?:
			 nl.nla_put_string(request.message, RDMA_NLDEV_ATTR_NDEV_NAME, interface);
	return finish(&request, result, why);
}

enum ferry_code soft_roce_remove(const char *device, struct ferry_status *why)
{
	struct request list = { .wanted = device, .index = -1 }, removal = { 0 };
	enum ferry_code code = begin(&list, RDMA_NLDEV_CMD_GET, NLM_F_DUMP, why);

	if (!code)
		code = finish(&list, 0, why);
	if (!code && list.index < 0)
		code = fail(why, FERRY_NOT_FOUND, "it is not in this network namespace");
	if (!code)
		code = begin(&removal, RDMA_NLDEV_CMD_DELLINK, 0, why);
	if (code)
		return code;
	return finish(&removal,
		      nl.nla_put_u32(removal.message, RDMA_NLDEV_ATTR_DEV_INDEX, list.index), why);
}

#else

enum ferry_code soft_roce_remove(const char *device, struct ferry_status *why)
{
	return fail(why, FERRY_UNIMPLEMENTED, "this Ferry was built without RDMA; use `rdma link`");
}

enum ferry_code soft_roce_add(const char *device, const char *interface, struct ferry_status *why)
{
	return soft_roce_remove(device, why);
}

#endif
