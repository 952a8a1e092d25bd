// SPDX-License-Identifier: MIT
/*
 * Borrowing: the reader maps the lent pages copy-on-write, so that a write of its own reaches nobody
 * else. It takes no ticket, because an allocation that has been lent never changes again.
 */
#include <sys/mman.h>

#include "memory/pages.h"
#include "rendezvous/op.h"
#include "transfer/import.h"

/* Each may have a descriptor on its way, and the socket holds only so many. */
#define MAX_MAPPING_AT_ONCE 32

bool ferry_borrow_begin(struct ferry_op *op, const struct ferry_label *label,
			const struct ferry_offer *offer)
{
	struct ferry_status failure;

	if (!label->bytes || !(offer->paths & FERRY_PATH_BIT(FERRY_PATH_SHM_MAP))) {
		ferry_fail(&failure, FERRY_DATA_LOSS, "the peer lends what cannot be mapped");
	} else if (!ferry_entry_set_form(&op->entry, label) ||
		   !ferry_entry_set_note(&op->entry, label)) {
		ferry_fail_no_memory(&failure, "a shape");
	} else {
		op->fetch->offer = *offer;
		op->matched_send = offer->send;
		op->offered = true;
		ferry_list_append(&op->peer->receiving.borrowing, &op->in_line);
		return true;
	}
	ferry_op_stop(op, &failure);
	return false;
}

struct ferry_op *ferry_borrow_find(struct ferry_peer *peer, uint64_t send)
{
	struct ferry_op *op;

	ferry_list_for_each(op, &peer->receiving.borrowing, in_line)
		if (op->matched_send == send)
			return op;
	return NULL;
}

void ferry_borrow_release(struct ferry_op *op)
{
	if (!op->fetch || !op->fetch->mapping)
		return;
	munmap(op->fetch->mapping, op->fetch->mapped_bytes);
	op->fetch->mapping = NULL;
}

static void put_descriptor(struct ferry_op *op)
{
	ferry_import_put_descriptor(&op->peer->route, op->fetch->import);
	op->fetch->import = NULL;
}

static enum ferry_code finish(struct ferry_op *op, struct ferry_status *why)
{
	static const struct ferry_outcome mapped = { FERRY_PATH_SHM_MAP };
	struct ferry_label *label = &op->entry.label;
	struct ferry_fetch *fetch = op->fetch;
	size_t start, in_page;
	enum ferry_code code =
		ferry_import_locate(fetch->import, &fetch->offer, label->bytes, &start, why);

	if (code)
		return code;
	in_page = start % getpagesize();
	fetch->mapped_bytes = in_page + label->bytes;
	code = ferry_pages_map_private(fetch->import->fd, start - in_page, fetch->mapped_bytes,
				       &fetch->mapping, why);
	if (code)
		return code;
	label->tensor.data = (char *)fetch->mapping + in_page;
	code = ferry_slice_view(&label->tensor, &fetch->slice, &fetch->view, why);
	if (code)
		return code;
	op->outcome = (struct ferry_outcome){ FERRY_PATH_BORROWED };
	ferry_send_result(op->peer, op->matched_send, &mapped, NULL);
	ferry_op_complete(op);
	return FERRY_OK;
}

/* Returns true if the borrow has ended. */
static bool advance(struct ferry_op *op)
{
	struct ferry_fetch *fetch = op->fetch;
	struct ferry_status failure;

	if (fetch->import && fetch->import->state == FERRY_IMPORT_ASK_AGAIN)
		put_descriptor(op);
	if (!fetch->import)
		fetch->import = ferry_import_get_descriptor(&op->peer->route, &fetch->offer);
	if (!fetch->import)
		ferry_fail_no_memory(&failure, "an import");
	else if (fetch->import->state == FERRY_IMPORT_FAILED)
		ferry_cause_tell(fetch->import->failure, &failure);
	else if (fetch->import->state != FERRY_IMPORT_MAPPED)
		return false;
	else if (!finish(op, &failure))
		return true;
	ferry_op_stop(op, &failure);
	return true;
}

bool ferry_borrows_advance(struct ferry_peer *peer)
{
	unsigned int mapping = 0;
	struct ferry_op *op, *next;
	bool moved = false;

	ferry_list_for_each_safe(op, next, &peer->receiving.borrowing, in_line) {
		if (advance(op))
			moved = true;
		else if (++mapping == MAX_MAPPING_AT_ONCE)
			break;
	}
	return moved;
}

void ferry_borrow_end(struct ferry_op *op)
{
	ferry_list_remove(&op->in_line);
	put_descriptor(op);
	if (op->failure)
		ferry_borrow_release(op);
}
