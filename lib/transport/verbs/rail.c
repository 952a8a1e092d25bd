// SPDX-License-Identifier: MIT
#include "transport/verbs/rail.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/log.h"
#include "transport/verbs/registration.h"

#define PSN_MASK 0xffffff
#define MAX_READS 16
/* A request, and the fence that may follow it. */
#define PLACES_PER_REQUEST 2
#define HOP_LIMIT 255
#define RNR_TIMER_640_US 12
#define RNR_RETRY_FOREVER 7

/* A device tells how much it can inline only by refusing more. */
static bool create_qp(struct ferry_rail *rail)
{
	static const uint32_t inline_sizes[] = { 220, 96, 48, 0 };

	for (size_t i = 0; i < ARRAY_SIZE(inline_sizes) && !rail->qp; i++) {
		struct ibv_qp_init_attr attributes = {
			.send_cq = rail->cq,
			.recv_cq = rail->cq,
			.cap.max_send_wr = PLACES_PER_REQUEST * rail->depth,
			.cap.max_recv_wr = FERRY_RAIL_RECEIVES,
			.cap.max_send_sge = 1,
			.cap.max_recv_sge = 1,
			.cap.max_inline_data = inline_sizes[i],
			.qp_type = IBV_QPT_RC,
		};

		rail->qp = ferry_rdma.ibv_create_qp(rail->port.nic->pd, &attributes);
		rail->max_inline = attributes.cap.max_inline_data;
	}
	return rail->qp;
}

static bool create_queues(struct ferry_rail *rail)
{
	struct ibv_context *context = rail->port.nic->context;

	rail->requests = calloc(rail->depth, sizeof(*rail->requests));
	if (!rail->requests)
		return false;
	if (!ferry_completion_channel_open(&rail->channel, rail->port.nic))
		return false;
	/* After a failure every request completes, also those that did not ask to. */
	rail->cq = ferry_rdma.ibv_create_cq(context,
					    PLACES_PER_REQUEST * rail->depth + FERRY_RAIL_RECEIVES,
					    NULL, rail->channel.ibv, 0);
	return rail->cq && create_qp(rail);
}

enum ferry_code ferry_rail_open(struct ferry_monitor *monitor, const struct ferry_verbs_port *port,
				const struct ferry_verbs_settings *settings,
				struct ferry_rail **rail, struct ferry_status *why)
{
	struct ferry_rail *opened = calloc(1, sizeof(*opened));

	if (!opened)
		return ferry_fail_no_memory(why, "a queue pair");
	opened->port = *port;
	opened->monitor = monitor;
	opened->depth =
		MIN(settings->queue_depth, port->nic->limits.max_qp_wr / PLACES_PER_REQUEST);
	if (!create_queues(opened)) {
		int error = errno;

		ferry_rail_close(opened);
		ferry_fail_errno(why, error, "making queues of depth %d on %s",
				 settings->queue_depth, port->nic->name);
		return ferry_explain_memlock(error, why);
	}
	/* Queue pair numbers are reused, and a stray packet of the last user must not fit. */
	opened->name = (struct ferry_rail_name){ opened->qp->qp_num, ferry_now() & PSN_MASK,
						 MIN(MAX_READS, port->nic->limits.max_qp_rd_atom) };

	opened->watch = (struct ferry_watch){
		.context = port->nic->context,
		.qp = opened->qp,
		.cq = opened->cq,
		.port = port->number,
		.ifindex = port->ifindex,
		.alarm = FERRY_ALARM_NONE,
		.link = FERRY_LIST_INIT(opened->watch.link),
	};
	ferry_monitor_watch(monitor, &opened->watch, NULL);
	*rail = opened;
	return FERRY_OK;
}

static struct ibv_ah_attr path_to_peer(const struct ferry_rail *rail,
				       const struct ferry_verbs_settings *settings)
{
	struct ibv_ah_attr path = {
		.grh.sgid_index = rail->port.gid_index,
		.grh.hop_limit = HOP_LIMIT,
		.grh.traffic_class = settings->traffic_class,
		.dlid = rail->theirs.lid,
		.sl = settings->service_level,
		.is_global = rail->ours.gid_type != IBV_GID_TYPE_IB || settings->traffic_class ||
			     settings->gid_index > 0 ||
			     (rail->ours.flags | rail->theirs.flags) & FERRY_ADDRESS_NEEDS_GRH,
		.port_num = rail->port.number,
	};

	memcpy(&path.grh.dgid, &rail->theirs.gid, sizeof(path.grh.dgid));
	return path;
}

/*
 * Soft-RoCE takes 7 resends to mean no limit, so it needs no long timeout. One would also harm it:
 * each request that is posted restarts its timer, so heartbeats could put a resend off for good.
 */
static bool never_gives_up(const struct ferry_rail *rail,
			   const struct ferry_verbs_settings *settings)
{
	return ferry_nic_is_soft_roce(rail->port.nic) && settings->retry_count == 7;
}

enum ferry_code ferry_rail_connect(struct ferry_rail *rail, struct ferry_rail_name peer,
				   const struct ferry_verbs_settings *settings, uint64_t outage_ns,
				   struct ferry_status *why)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
		const char *doing;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		  "binding a queue pair to the port" },
		{ IBV_QPS_RTR,
		  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		  "finding the peer's port" },
		{ IBV_QPS_RTS,
		  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			  IBV_QP_MAX_QP_RD_ATOMIC,
		  "making a queue pair ready to send" },
	};
	struct ibv_qp_attr attributes = {
		.pkey_index = settings->pkey_index,
		.port_num = rail->port.number,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.ah_attr = path_to_peer(rail, settings),
		.path_mtu = MIN(rail->ours.mtu, rail->theirs.mtu),
		.dest_qp_num = peer.qp_number,
		.rq_psn = peer.first_psn & PSN_MASK,
		.max_dest_rd_atomic = rail->name.max_reads,
		.min_rnr_timer = RNR_TIMER_640_US,
		.sq_psn = rail->name.first_psn,
		.timeout = ferry_verbs_settings_timeout(
			settings, never_gives_up(rail, settings) ? 0 : outage_ns),
		.retry_cnt = settings->retry_count,
		.rnr_retry = RNR_RETRY_FOREVER,
		.max_rd_atomic =
			MIN((uint8_t)peer.max_reads, rail->port.nic->limits.max_qp_init_rd_atom),
	};

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		int error;

		attributes.qp_state = steps[i].state;
		error = ferry_rdma.ibv_modify_qp(rail->qp, &attributes,
						 IBV_QP_STATE | steps[i].mask);
		if (error) {
			ferry_fail_errno(why, error, "%s", steps[i].doing);
			/* ETIMEDOUT is a neighbour that does not answer, not the caller's deadline. */
			why->code = FERRY_UNAVAILABLE;
			return ferry_rail_blame(rail, why);
		}
	}
	return FERRY_OK;
}

enum ferry_code ferry_rail_use_fences(struct ferry_rail *rail, struct ferry_status *why)
{
	enum ferry_code code =
		ferry_register_buffers(rail->port.nic, &rail->fence_byte, 1, &rail->fence_mr, why);

	if (!code)
		rail->fence_data =
			(struct ibv_sge){ (uintptr_t)&rail->fence_byte, 1, rail->fence_mr->lkey };
	return code;
}

void ferry_rail_cut(struct ferry_rail *rail)
{
	int error;

	if (!rail->qp)
		return;
	ferry_monitor_unwatch(rail->monitor, &rail->watch);
	/* It fails once the device has been removed, which has stopped the queue pair too. */
	error = ferry_rdma.ibv_destroy_qp(rail->qp);
	if (error)
		ferry_log(FERRY_LOG_WARNING, "destroying a queue pair of %s: %s",
			  rail->port.nic->name, strerror(error));
	rail->qp = NULL;
}

void ferry_rail_close(struct ferry_rail *rail)
{
	if (!rail)
		return;
	ferry_rail_cut(rail);
	if (rail->fence_mr)
		ferry_rdma.ibv_dereg_mr(rail->fence_mr);
	if (rail->cq)
		ferry_rdma.ibv_destroy_cq(rail->cq);
	ferry_completion_channel_close(&rail->channel);
	free(rail->requests);
	free(rail);
}

static void signal_last(struct ferry_rail *rail)
{
	rail->batch[rail->batched - 1].send_flags |= IBV_SEND_SIGNALED;
	rail->quiet_requests = 0;
	rail->quiet_write = false;
}

struct ibv_send_wr *ferry_rail_add(struct ferry_rail *rail, struct ferry_work_request request,
				   const void *data, uint32_t lkey, bool on_host, bool signal)
{
	bool inlined = on_host && request.bytes && request.bytes <= rail->max_inline;
	unsigned int at;

	if (rail->batched == FERRY_RAIL_BATCH)
		ferry_rail_post(rail);
	at = rail->batched++;
	rail->batch_data[at] = (struct ibv_sge){ (uintptr_t)data, request.bytes, lkey };
	rail->batch[at] = (struct ibv_send_wr){
		.wr_id = rail->added,
		.sg_list = &rail->batch_data[at],
		.num_sge = request.bytes ? 1 : 0,
		.send_flags = inlined ? IBV_SEND_INLINE : 0,
	};
	if (at)
		rail->batch[at - 1].next = &rail->batch[at];
	rail->requests[rail->added++ % rail->depth] = request;
	rail->bytes_in_flight += request.bytes;

	/* A request keeps its place in the queue until a completion covers it. */
	rail->batch_writes |= request.write != NULL;
	rail->quiet_write |= request.write != NULL;
	if (signal || ++rail->quiet_requests > rail->depth / 4)
		signal_last(rail);
	return &rail->batch[at];
}

static void add_fences(struct ferry_rail *rail)
{
	for (unsigned int at = 0; at < rail->batched; at++) {
		struct ibv_send_wr *write = &rail->batch[at], *fence = &rail->fences[at];

		if (!(write->send_flags & IBV_SEND_SIGNALED))
			continue;
		*fence = *write;
		fence->opcode = IBV_WR_RDMA_READ;
		fence->send_flags = IBV_SEND_SIGNALED;
		fence->sg_list = &rail->fence_data;
		fence->wr.rdma.remote_addr += write->sg_list->length - 1;
		write->send_flags &= ~IBV_SEND_SIGNALED;
		write->next = fence;
	}
}

void ferry_rail_post(struct ferry_rail *rail)
{
	struct ibv_send_wr *refused;

	if (!rail->batched)
		return;
	if (rail->quiet_write)
		signal_last(rail);
	if (rail->fence_mr)
		add_fences(rail);
	/* Nothing may follow a request that was refused, or a message could announce it. */
	if (!rail->post_error)
		rail->post_error = ibv_post_send(rail->qp, rail->batch, &refused);
	if (rail->batch_writes)
		ferry_count(FERRY_COUNTER_RDMA_BATCHES, 1);
	rail->batched = 0;
	rail->batch_writes = false;
}

/* An empty write needs no memory at either end, and its acknowledgement proves the way back. */
void ferry_rail_ping(struct ferry_rail *rail)
{
	if (!ferry_rail_has_room(rail))
		return;
	ferry_rail_add(rail, (struct ferry_work_request){ 0 }, NULL, 0, false, true)->opcode =
		IBV_WR_RDMA_WRITE;
	ferry_rail_post(rail);
}
