/* SPDX-License-Identifier: MIT */
/*
 * NIXL's agents, regions, requests and notifications, on a node's one-sided access. plugin.cpp puts
 * NIXL's C++ interface in front of these calls. All are thread-safe, but those on one request.
 */
#ifndef FERRY_NIXL_AGENT_H
#define FERRY_NIXL_AGENT_H

#include <ferry/access.h>
#include <ferry/job.h>

FERRY_BEGIN_DECLS

struct ferry_agent;
struct ferry_agent_request;

/* Travels in an agent's metadata. */
struct ferry_agent_contact {
	uint32_t format;
	uint32_t has_secret;
	uint64_t machine, incarnation;
	char address[FERRY_MAX_ADDRESS_LENGTH + 1];
};

struct ferry_agent_remote {
	struct ferry_agent_contact contact;
	struct ferry_peer *peer; /* a handle */
	uint64_t next_dial;
};

/* Registered memory, as its owner and every other agent know it. */
struct ferry_agent_region {
	struct ferry_token token;
	uint64_t address, bytes;
	struct ferry_device device;
};

/* Its shape is in @region. */
static inline struct ferry_tensor ferry_agent_tensor(const struct ferry_agent_region *region)
{
	const struct ferry_tensor tensor = { (void *)region->address,
					     region->device,
					     { FERRY_DTYPE_UINT, 8, 1 },
					     1,
					     (const int64_t *)&region->bytes };

	return tensor;
}

/* One end of a range. */
struct ferry_agent_place {
	const struct ferry_agent_region *region;
	uint64_t address;
};

struct ferry_agent_range {
	struct ferry_agent_place local, remote;
	uint64_t bytes;
};

/* agent.c */

enum ferry_code ferry_agent_open(const char *name, struct ferry_agent **opened,
				 struct ferry_status *why);
void ferry_agent_close(struct ferry_agent *agent);
const struct ferry_agent_contact *ferry_agent_describe(const struct ferry_agent *agent);

/*
 * The agent keeps a handle of its own until the peer is lost, since both ends share the connection,
 * and the other may still be using it.
 */
enum ferry_code ferry_agent_reach(struct ferry_agent *agent, const char *name, const void *contact,
				  size_t size, struct ferry_agent_remote *remote,
				  struct ferry_status *why);
/* Gives one more handle. One that is lost is dialled again, briefly and not too often. */
enum ferry_code ferry_agent_revive(struct ferry_agent *agent, struct ferry_agent_remote *remote,
				   struct ferry_peer **peer, struct ferry_status *why);

/* Fills in the token. Releasing @exposure revokes that. */
enum ferry_code ferry_agent_expose(struct ferry_agent *agent, struct ferry_agent_region *region,
				   struct ferry_op **exposure, struct ferry_status *why);

/* The message is copied. */
enum ferry_code ferry_agent_notify(const char *sender, struct ferry_peer *peer, const void *message,
				   size_t size, struct ferry_status *why);

typedef void ferry_agent_notice_fn(const char *sender, const void *message, size_t size,
				   void *context);
/* Hands over all that have come, and never waits. */
enum ferry_code ferry_agent_take_notices(struct ferry_agent *agent, ferry_agent_notice_fn *take,
					 void *context, struct ferry_status *why);

void ferry_agent_complain(const char *name, const struct ferry_status *failure);

/* request.c */

/* Reorders @ranges, and refers to neither them nor their regions afterwards. */
enum ferry_code ferry_agent_prepare(bool writes, struct ferry_agent_range *ranges, size_t count,
				    struct ferry_agent_request **prepared,
				    struct ferry_status *why);
/* It may be posted again once it has ended. @notice is NULL, or follows the bytes in @sender's name. */
enum ferry_code ferry_agent_post(struct ferry_agent_request *request, struct ferry_peer *peer,
				 const char *sender, const void *notice, size_t notice_size,
				 struct ferry_status *why);
/* FERRY_DEADLINE_EXCEEDED while it is pending. After a failure, too, nothing more is written. */
enum ferry_code ferry_agent_check(struct ferry_agent_request *request, struct ferry_status *why);
/* If it uses that region of this agent's, it ends as if it were released, and is not posted again. */
void ferry_agent_strip(struct ferry_agent_request *request,
		       const struct ferry_agent_region *region);
/* Nothing more is written at either end once this has returned. */
void ferry_agent_release(struct ferry_agent_request *request);

/* release.c. Whether the NIXL in this process has the interface that plugin.cpp mirrors. */
enum ferry_code ferry_check_nixl_release(struct ferry_status *why);

FERRY_END_DECLS

#endif
