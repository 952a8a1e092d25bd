// SPDX-License-Identifier: MIT
/* A rail's failures, in words that say where to look. */
#include "base/status.h"
#include "transport/verbs/rail.h"

/* FERRY_UNAVAILABLE is trouble with the path, which another rail may not have. */
struct meaning {
	enum ferry_code code;
	const char *hint;
};

static struct meaning meaning_of(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_RETRY_EXC_ERR:
		return (struct meaning){
			FERRY_UNAVAILABLE,
			"the peer's NIC does not answer: the peer is gone, a port is down, or the path drops packets; to wait longer raise the peer timeout, or RDMA_TIMEOUT if it is set"
		};
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return (struct meaning){ FERRY_UNAVAILABLE,
					 "the peer has no buffer for a message" };
	case IBV_WC_LOC_QP_OP_ERR: /* Soft-RoCE gives it for a packet that has no route */
	case IBV_WC_WR_FLUSH_ERR:
		return (struct meaning){
			FERRY_UNAVAILABLE,
			"the NIC has stopped this queue pair, perhaps because the port went down; the peer's error or the kernel's log may say more"
		};
	case IBV_WC_REM_ACCESS_ERR:
		return (struct meaning){
			FERRY_PERMISSION_DENIED,
			"the peer is exiting, its destination is no longer registered, or the write lies outside it"
		};
	case IBV_WC_LOC_PROT_ERR:
		return (struct meaning){
			FERRY_INTERNAL,
			"the NIC could not reach memory here; for GPU memory, check PCIe ACS and the IOMMU"
		};
	case IBV_WC_REM_OP_ERR:
		return (struct meaning){
			FERRY_INTERNAL,
			"the peer's NIC could not reach its memory; for GPU memory, check PCIe ACS and the IOMMU there"
		};
	case IBV_WC_LOC_LEN_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
		return (struct meaning){
			FERRY_DATA_LOSS,
			"a packet did not fit; check that both ends and the switches allow RDMA_MTU"
		};
	default:
		return (struct meaning){ FERRY_UNAVAILABLE, "the kernel's log may say more" };
	}
}

enum ferry_code ferry_rail_blame(const struct ferry_rail *rail, struct ferry_status *why)
{
	char ours[FERRY_ADDRESS_TEXT_SIZE], theirs[FERRY_ADDRESS_TEXT_SIZE];

	ferry_status_prefix(why, "RDMA from %s port %u, %s, to %s", rail->port.nic->name,
			    rail->port.number, ferry_verbs_address_text(&rail->ours, ours),
			    ferry_verbs_address_text(&rail->theirs, theirs));
	return ferry_as_failure(why->code);
}

enum ferry_code ferry_rail_fail_completion(const struct ferry_rail *rail, const struct ibv_wc *wc,
					   struct ferry_status *why)
{
	struct meaning meaning = meaning_of(wc->status);

	/* A flush is only the effect of something else. */
	if (wc->status == IBV_WC_WR_FLUSH_ERR && rail->watch.alarm != FERRY_ALARM_NONE)
		return ferry_rail_fail_alarm(rail, why);
	ferry_fail_from(why, meaning.code, FERRY_SOURCE_VERBS, wc->status,
			"%s, vendor code %#x (%s)", ferry_rdma.ibv_wc_status_str(wc->status),
			wc->vendor_err, meaning.hint);
	return ferry_rail_blame(rail, why);
}

static const char *hint_for_event(enum ibv_event_type event)
{
	switch (event) {
	case IBV_EVENT_DEVICE_FATAL:
		return "the device has failed or was removed: see the kernel's log";
	case IBV_EVENT_QP_ACCESS_ERR:
		return "the peer wrote to memory that is not registered for it, and was refused";
	default:
		return "the NIC has stopped this queue pair: see the kernel's log";
	}
}

enum ferry_code ferry_rail_fail_alarm(const struct ferry_rail *rail, struct ferry_status *why)
{
	int alarm = rail->watch.alarm;

	ferry_fail(why, FERRY_UNAVAILABLE, "%s (%s)", ferry_rdma.ibv_event_type_str(alarm),
		   hint_for_event(alarm));
	return ferry_rail_blame(rail, why);
}
