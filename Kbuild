# SPDX-License-Identifier: GPL-2.0-only
# The kernel module. Build it with DKMS, or in a copy: Kbuild's clean deletes every object file
# below this directory, the library's too.

obj-m := ferry.o
ferry-y := $(addprefix kmod/,main.o context.o region.o list.o host.o dmabuf.o nvidia.o share.o)

ferry-version := $(shell sed -n 's/^PACKAGE_VERSION=//p' $(src)/dkms.conf)
ccflags-y := -I$(src)/include -I$(obj)/kmod -DFERRY_VERSION='"$(ferry-version)"'

# Defines HAVE_X for each section PROBE_X of probes.c that compiles against this kernel.
quiet_cmd_probe = PROBE   $@
      cmd_probe = for probe in $$(sed -n 's/^.ifdef PROBE_//p' $<); do \
			if $(CC) $(c_flags) -DPROBE_$$probe -fsyntax-only $< 2>/dev/null; then \
				echo "$(pound)define HAVE_$$probe"; \
			fi; \
		done >$@

targets += kmod/probed.h
$(obj)/kmod/probed.h: $(src)/kmod/probes.c FORCE
	$(call if_changed,probe)

$(addprefix $(obj)/,$(ferry-y)): $(obj)/kmod/probed.h
