// SPDX-License-Identifier: MIT
/* Finding an exposure by its token, and ranges within it. */
#include <openssl/crypto.h>

#include "publish/serve.h"

enum ferry_code ferry_exposure_find(struct ferry_publisher *publisher,
				    const struct ferry_wire_token *token, uint32_t needed,
				    struct ferry_publication **found, struct ferry_status *why)
{
	struct ferry_publication *exposure = ferry_hash_find_number(
		&publisher->exposures, token->id, struct ferry_publication, by_token);

	if (!exposure ||
	    CRYPTO_memcmp(exposure->token.secret, token->secret, sizeof(token->secret)))
		return ferry_fail(why, FERRY_NOT_FOUND,
				  "the token is not one of %s's, or has been revoked",
				  publisher->ops->engine->name);
	if (!(exposure->flags & needed))
		return ferry_fail(why, FERRY_PERMISSION_DENIED, "the token does not allow %s",
				  needed == FERRY_OP_READABLE ? "reading" : "writing");
	*found = exposure;
	return FERRY_OK;
}

enum ferry_code ferry_exposure_ranges(const struct ferry_publication *exposure,
				      const struct ferry_byte_range *ranges, size_t count,
				      struct ferry_bundle **made, struct ferry_status *why)
{
	return ferry_while(ferry_bundle_of_ranges(exposure->op.data.members->view.bundle, ranges,
						  count, made, why),
			   why, "the exposed memory");
}
