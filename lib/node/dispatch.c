// SPDX-License-Identifier: MIT
/* Handing each of a peer's messages to the layer that it is for. */
#include "node/node.h"
#include "peer/outgoing.h"

/* Only one of the three knows the send. */
static void on_withdraw(struct ferry_peer_record *record, const struct ferry_message *message)
{
	struct ferry_message withdrawal = *message;
	struct ferry_status cause = *message->failure;

	ferry_status_prefix(&cause, "the send failed");
	withdrawal.failure = &cause;
	ferry_transfers_handle(&record->peer.transfers, &withdrawal, NULL);
	ferry_match_handle(&record->match, &withdrawal, NULL);
	ferry_fetches_handle(&record->fetches, &withdrawal, NULL);
}

static enum ferry_code on_announcement(struct ferry_peer_record *record,
				       const struct ferry_message *message,
				       struct ferry_header *header, struct ferry_status *why)
{
	if (unlikely(header->description) &&
	    ferry_transfers_find_members(&record->peer.transfers, header, why))
		return why->code;
	if (header->version)
		return ferry_fetches_handle(&record->fetches, message, why);
	return ferry_match_handle(&record->match, message, why);
}

static enum ferry_code dispatch(struct ferry_peer_record *record,
				const struct ferry_message *message, struct ferry_header *header,
				struct ferry_status *why)
{
	struct ferry_peer *peer = &record->peer;

	switch (message->type) {
	case FERRY_MESSAGE_INLINE:
	case FERRY_MESSAGE_OFFER:
		return on_announcement(record, message, header, why);
	case FERRY_MESSAGE_RETRACTED:
	case FERRY_MESSAGE_ABORT:
	case FERRY_MESSAGE_ABORTED:
		return ferry_match_handle(&record->match, message, why);
	case FERRY_MESSAGE_FETCH:
	case FERRY_MESSAGE_UNFETCH:
	case FERRY_MESSAGE_REFUSE:
	case FERRY_MESSAGE_READ:
	case FERRY_MESSAGE_WRITE:
	case FERRY_MESSAGE_SHARDED:
		return ferry_fetches_handle(&record->fetches, message, why);
	case FERRY_MESSAGE_WITHDRAW:
		on_withdraw(record, message);
		return FERRY_OK;
	case FERRY_MESSAGE_EXPECT:
		return ferry_early_grant_add(peer, message, why);
	case FERRY_MESSAGE_RETRACT:
		ferry_early_grant_retract(peer, message->body->number);
		return FERRY_OK;
	case FERRY_MESSAGE_MISFIT:
		ferry_outgoing_misfit(peer, message->body->number, message->failure);
		return FERRY_OK;
	case FERRY_MESSAGE_PARCEL:
		return ferry_session_add_to_parcel(&peer->session, message, why);
	case FERRY_MESSAGE_CREDIT:
	case FERRY_MESSAGE_FLUSH:
	case FERRY_MESSAGE_FLUSHED:
	case FERRY_MESSAGE_HEARTBEAT:
	case FERRY_MESSAGE_GOODBYE:
		return ferry_session_handle(&peer->session, message, why);
	default:
		return ferry_transfers_handle(&peer->transfers, message, why);
	}
}

enum ferry_code ferry_peer_handle(struct ferry_peer_record *record, const void *bytes, size_t size,
				  struct ferry_status *why)
{
	struct ferry_message_parts parts;
	struct ferry_message message;
	enum ferry_code code = ferry_message_decode(bytes, size, &message, &parts, why);

	return code ?: dispatch(record, &message, &parts.header, why);
}
