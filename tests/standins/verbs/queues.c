// SPDX-License-Identifier: GPL-2.0-only
/*
 * The stand-in's queue pairs and completion queues. A request becomes a packet, with a copy of its
 * bytes, as it is posted, and arrives at once unless its device is held.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fabric.h"

#define MAX_RECEIVES 64

struct channel {
	struct ibv_comp_channel ibv;
	struct ibv_cq *cq;
};

struct queue_pair {
	struct ibv_qp ibv;
	struct ibv_qp_cap cap;
	struct ibv_qp_attr attributes;
	/* A request holds its place until a completion at or after it has been polled. */
	uint64_t sends_posted, sends_polled;
	struct {
		uint64_t id;
		struct ibv_sge data;
	} receives[MAX_RECEIVES];
	uint64_t receives_posted, receives_used;
	struct ferry_list link;
};

struct completion {
	struct ibv_wc wc;
	uint64_t sends_covered;
};

struct completion_queue {
	struct ibv_cq ibv;
	bool armed;
	unsigned int unacknowledged_events;
	uint64_t added, polled;
	struct completion entries[];
};

struct packet {
	struct standin_device *device;
	uint32_t from, to;
	uint64_t number;
	bool completed;
	struct ibv_send_wr request;
	struct ferry_list link;
	uint32_t bytes;
	char data[];
};

static struct ferry_list queue_pairs = FERRY_LIST_INIT(queue_pairs);
static struct ferry_list network = FERRY_LIST_INIT(network);
static struct ferry_list unplaced = FERRY_LIST_INIT(unplaced);
static uint32_t last_qp_number;

static struct queue_pair *find_queue_pair(uint32_t number)
{
	struct queue_pair *qp;

	ferry_list_for_each(qp, &queue_pairs, link)
		if (qp->ibv.qp_num == number)
			break;
	return qp;
}

static void add_completion(struct queue_pair *qp, struct ibv_wc wc, uint64_t sends_covered)
{
	struct completion_queue *cq = (struct completion_queue *)qp->ibv.send_cq;

	standin_require(cq->added - cq->polled < (uint64_t)cq->ibv.cqe, "a CQ does not overrun");
	wc.qp_num = qp->ibv.qp_num;
	cq->entries[cq->added++ % cq->ibv.cqe] = (struct completion){ wc, sends_covered };
	if (cq->armed)
		eventfd_write(cq->ibv.channel->fd, 1);
	cq->armed = false;
}

static void flush_receives(struct queue_pair *qp)
{
	qp->ibv.state = IBV_QPS_ERR;
	while (qp->receives_used < qp->receives_posted) {
		uint64_t id = qp->receives[qp->receives_used++ % MAX_RECEIVES].id;

		add_completion(qp, (struct ibv_wc){ id, IBV_WC_WR_FLUSH_ERR }, 0);
	}
}

static void complete(struct packet *packet, enum ibv_wc_status status)
{
	struct queue_pair *qp = find_queue_pair(packet->from);

	if (!qp || packet->completed)
		return;
	packet->completed = true;
	if (qp->ibv.state == IBV_QPS_ERR)
		status = IBV_WC_WR_FLUSH_ERR;
	if (status || packet->request.send_flags & IBV_SEND_SIGNALED)
		add_completion(qp, (struct ibv_wc){ packet->request.wr_id, status },
			       packet->number);
	if (status)
		flush_receives(qp);
}

static enum ibv_wc_status land_write(struct queue_pair *qp, const struct packet *packet)
{
	char *to = standin_translate(qp->ibv.pd, packet->request.wr.rdma.rkey,
				     packet->request.wr.rdma.remote_addr, packet->bytes,
				     IBV_ACCESS_REMOTE_WRITE);

	if (!packet->bytes)
		return IBV_WC_SUCCESS;
	if (!to) {
		standin_post_event(
			qp->ibv.context,
			(struct ibv_async_event){ { .qp = &qp->ibv }, IBV_EVENT_QP_ACCESS_ERR });
		flush_receives(qp);
		return IBV_WC_REM_ACCESS_ERR;
	}
	memcpy(to, packet->data, packet->bytes);
	return IBV_WC_SUCCESS;
}

static void land_send(struct queue_pair *qp, const struct packet *packet)
{
	unsigned int at = qp->receives_used++ % MAX_RECEIVES;
	const struct ibv_sge *buffer = &qp->receives[at].data;
	struct ibv_wc wc = {
		.wr_id = qp->receives[at].id,
		.opcode = IBV_WC_RECV,
		.byte_len = packet->bytes,
		.imm_data = packet->request.imm_data,
		.wc_flags = packet->request.opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM : 0,
	};
	char *to;

	standin_require(qp->receives_used <= qp->receives_posted, "a SEND finds a buffer");
	to = standin_translate(qp->ibv.pd, buffer->lkey, buffer->addr, buffer->length,
			       IBV_ACCESS_LOCAL_WRITE);
	standin_require(to && packet->bytes <= buffer->length, "a SEND fits a registered buffer");
	memcpy(to, packet->data, packet->bytes);
	add_completion(qp, wc, 0);
}

static void place_writes(struct queue_pair *qp)
{
	struct packet *packet, *next;

	ferry_list_for_each_safe(packet, next, &unplaced, link) {
		if (packet->to != qp->ibv.qp_num)
			continue;
		ferry_list_remove(&packet->link);
		land_write(qp, packet);
		free(packet);
	}
}

/* Only its right to read is checked: the bytes are not carried back. */
static enum ibv_wc_status serve_read(const struct queue_pair *qp, const struct packet *packet)
{
	standin_require(qp->attributes.qp_access_flags & IBV_ACCESS_REMOTE_READ &&
				qp->attributes.max_dest_rd_atomic,
			"a queue pair that is read allows it");
	return standin_translate(qp->ibv.pd, packet->request.wr.rdma.rkey,
				 packet->request.wr.rdma.remote_addr, packet->bytes,
				 IBV_ACCESS_REMOTE_READ) ?
		       IBV_WC_SUCCESS :
		       IBV_WC_REM_ACCESS_ERR;
}

static void deliver(struct packet *packet)
{
	struct queue_pair *qp = find_queue_pair(packet->to);
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	if (qp && packet->request.opcode != IBV_WR_RDMA_WRITE) {
		place_writes(qp);
	} else if (packet->device->places_late) {
		complete(packet, status);
		ferry_list_append(&unplaced, &packet->link);
		return;
	}

	if (!qp || qp->ibv.state != IBV_QPS_RTS || qp->attributes.dest_qp_num != packet->from)
		status = IBV_WC_RETRY_EXC_ERR;
	else if (packet->request.opcode == IBV_WR_RDMA_WRITE)
		status = land_write(qp, packet);
	else if (packet->request.opcode == IBV_WR_RDMA_READ)
		status = serve_read(qp, packet);
	else
		land_send(qp, packet);
	complete(packet, status);
	free(packet);
}

void standin_release(struct standin_device *device)
{
	struct packet *packet, *next;
	LOCKED();

	device->held = false;
	ferry_list_for_each_safe(packet, next, &network, link) {
		if (packet->device != device)
			continue;
		ferry_list_remove(&packet->link);
		deliver(packet);
	}
}

void standin_fail_held(struct standin_device *device, enum ibv_wc_status status)
{
	struct packet *packet;
	uint32_t from = 0;
	LOCKED();

	ferry_list_for_each(packet, &network, link) {
		if (packet->device != device || packet->completed || (from && packet->from != from))
			continue;
		from = packet->from;
		complete(packet, status);
	}
	standin_require(from, "there is a request to fail");
}

static const char *source_of(const struct queue_pair *qp, const struct ibv_send_wr *request)
{
	const struct ibv_sge *data = request->sg_list;

	if (!(request->send_flags & IBV_SEND_INLINE))
		return standin_translate(qp->ibv.pd, data->lkey, data->addr, data->length, 0);
	standin_require(data->length <= qp->cap.max_inline_data, "inline data is within its limit");
	standin_device_of(qp->ibv.context)->inlined++;
	return (const char *)data->addr;
}

static void post_one(struct queue_pair *qp, const struct ibv_send_wr *request)
{
	struct standin_device *device = standin_device_of(qp->ibv.context);
	uint32_t bytes = request->num_sge ? request->sg_list->length : 0;
	const char *source = bytes ? source_of(qp, request) : "";
	struct packet *packet = malloc(sizeof(*packet) + bytes);

	standin_require(packet, "there is memory");
	standin_require(source, "a request's bytes are registered");
	standin_require(qp->ibv.state >= IBV_QPS_RTS, "a queue pair is ready before it sends");
	standin_require(qp->sends_posted - qp->sends_polled < qp->cap.max_send_wr,
			"a send queue does not overrun");
	standin_require(bytes <= device->ports[qp->attributes.port_num - 1].max_msg_sz,
			"a request is within max_msg_sz");
	*packet = (struct packet){ device,
				   qp->ibv.qp_num,
				   qp->attributes.dest_qp_num,
				   ++qp->sends_posted,
				   .request = *request,
				   .bytes = bytes };
	memcpy(packet->data, source, bytes);
	device->signalled += !!(request->send_flags & IBV_SEND_SIGNALED);
	device->sends += request->opcode == IBV_WR_SEND_WITH_IMM;
	if (request->opcode == IBV_WR_RDMA_WRITE && bytes) {
		device->writes++;
		device->bytes_written += bytes;
	}

	if (qp->ibv.state == IBV_QPS_ERR) {
		complete(packet, IBV_WC_WR_FLUSH_ERR);
		free(packet);
	} else if (device->held) {
		ferry_list_append(&network, &packet->link);
	} else {
		deliver(packet);
	}
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
	LOCKED();

	standin_device_of(qp->context)->doorbells++;
	for (; request; request = request->next)
		post_one((struct queue_pair *)qp, request);
	return 0;
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
	struct queue_pair *qp = (struct queue_pair *)ibv;
	LOCKED();

	for (; request; request = request->next) {
		standin_require(qp->receives_posted - qp->receives_used < qp->cap.max_recv_wr,
				"a receive queue does not overrun");
		qp->receives[qp->receives_posted % MAX_RECEIVES].id = request->wr_id;
		qp->receives[qp->receives_posted++ % MAX_RECEIVES].data = *request->sg_list;
	}
	if (ibv->state == IBV_QPS_ERR)
		flush_receives(qp);
	return 0;
}

static int poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
	struct completion_queue *cq = (struct completion_queue *)ibv;
	int count = 0;
	LOCKED();

	while (count < most && cq->polled < cq->added) {
		const struct completion *completion = &cq->entries[cq->polled++ % ibv->cqe];
		struct queue_pair *qp = find_queue_pair(completion->wc.qp_num);

		if (qp && completion->sends_covered > qp->sends_polled)
			qp->sends_polled = completion->sends_covered;
		wc[count++] = completion->wc;
	}
	return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	LOCKED();

	((struct completion_queue *)cq)->armed = true;
	return 0;
}

const struct ibv_context_ops standin_queue_ops = {
	.poll_cq = poll_cq,
	.req_notify_cq = req_notify_cq,
	.post_send = post_send,
	.post_recv = post_recv,
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel;
	LOCKED();

	channel = standin_new(sizeof(*channel));
	channel->ibv.context = context;
	channel->ibv.fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	LOCKED();

	standin_require(!((struct channel *)channel)->cq, "a CQ goes before its channel");
	close(channel->fd);
	standin_delete(channel);
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct completion_queue *cq;
	LOCKED();

	cq = standin_new(sizeof(*cq) + cqe * sizeof(cq->entries[0]));
	cq->ibv.context = context;
	cq->ibv.channel = channel;
	cq->ibv.cqe = cqe;
	((struct channel *)channel)->cq = &cq->ibv;
	return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct queue_pair *qp;
	LOCKED();

	standin_require(!((struct completion_queue *)cq)->unacknowledged_events,
			"a CQ's events are acknowledged");
	ferry_list_for_each(qp, &queue_pairs, link)
		standin_require(qp->ibv.send_cq != cq, "a queue pair goes before its CQ");
	((struct channel *)cq->channel)->cq = NULL;
	standin_delete(cq);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	eventfd_t one;

	if (eventfd_read(channel->fd, &one))
		return -1;
	*cq = ((struct channel *)channel)->cq;
	*cq_context = NULL;
	((struct completion_queue *)*cq)->unacknowledged_events++;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	((struct completion_queue *)cq)->unacknowledged_events -= nevents;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct standin_device *device = standin_device_of(pd->context);
	struct queue_pair *qp;
	LOCKED();

	if (qp_init_attr->cap.max_inline_data > device->max_inline ||
	    qp_init_attr->cap.max_recv_wr > MAX_RECEIVES ||
	    qp_init_attr->send_cq != qp_init_attr->recv_cq) {
		errno = EINVAL;
		return NULL;
	}
	qp = standin_new(sizeof(*qp));
	qp->ibv.context = pd->context;
	qp->ibv.pd = pd;
	qp->ibv.send_cq = qp_init_attr->send_cq;
	qp->ibv.qp_num = ++last_qp_number;
	qp->cap = qp_init_attr->cap;
	device->last_depth = qp->cap.max_send_wr;
	verbs_standin.live_queue_pairs++;
	ferry_list_append(&queue_pairs, &qp->link);
	return &qp->ibv;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	LOCKED();

	if (attr->qp_state != qp->state + 1)
		return EINVAL;
	qp->state = attr->qp_state;
	((struct queue_pair *)qp)->attributes = *attr;
	standin_device_of(qp->context)->last_attributes = *attr;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	LOCKED();

	verbs_standin.live_queue_pairs--;
	ferry_list_remove(&((struct queue_pair *)qp)->link);
	standin_delete(qp);
	return 0;
}
