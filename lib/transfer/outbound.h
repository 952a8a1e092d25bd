/* SPDX-License-Identifier: MIT */
/* What a route needs of the sender's side. */
#ifndef FERRY_TRANSFER_OUTBOUND_H
#define FERRY_TRANSFER_OUTBOUND_H

#include "transfer/transfer.h"

/* A grant that is being served. */
struct ferry_served {
	struct ferry_list link;
	struct ferry_grant grant;
	size_t begun, issued; /* bytes */
};

/* Returns whether anything moved. The outbound may be gone afterwards. */
bool ferry_outbound_advance(struct ferry_outbound *outbound);

/* Tells the peer of the exported regions that have ended. */
void ferry_exports_report(struct ferry_route *route);

#endif
