# SPDX-License-Identifier: MIT
# The verbs transport needs libnl's headers. The library itself is opened at run time.

ifeq ($(VERBS),1)
INTERNAL_CPPFLAGS += $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I libnl-3.0))
endif
