# SPDX-License-Identifier: MIT
# make install, uninstall and deb. What depends on the directories is made in its place, so that
# `sudo make install` leaves nothing of root's in $(BUILD).

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
UDEVDIR ?= $(PREFIX)/lib/udev/rules.d
# Whether the installed files find each other by relative paths. In /usr they need no help.
RELOCATABLE ?= $(if $(filter /usr,$(PREFIX)),0,1)
LDCONFIG ?= ldconfig
OBJCOPY ?= objcopy
KERNEL_DOC ?= $(lastword $(wildcard /usr/src/*/scripts/kernel-doc \
	/usr/src/kernels/*/scripts/kernel-doc /usr/lib/linux-kbuild-*/scripts/kernel-doc))

# The quoted path at which $(1) is installed, and the way from the directory $(1) to $(2).
staged = $(call quote,$(DESTDIR)$(1))
way = $(shell realpath -ms --relative-to=$(call quote,$(1)) $(call quote,$(2)))
if_relocatable = $(if $(filter 1,$(RELOCATABLE)),$(1),$(2))
runpath = $(call if_relocatable,-Xlinker -rpath -Xlinker $(call quote,$$ORIGIN$(1)))

# A directory as a .pc file names it.
pc_path = $(call if_relocatable,$${pcfiledir}/$(call way,$(LIBDIR)/pkgconfig,$(1)),$(1))
replace = -e $(call quote,s|@$(1)@|$(subst &,\&,$(subst |,\|,$(2)))|)
fill_in = sed -e '/^\# SPDX/d' $(call replace,VERSION,$(VERSION)) \
	$(call replace,SOVERSION,$(SOVERSION)) \
	$(call replace,LIBDIR,$(call pc_path,$(LIBDIR))) \
	$(call replace,INCLUDEDIR,$(call pc_path,$(INCLUDEDIR))) \
	$(call replace,LIBDIR_TO_INCLUDEDIR,$(call way,$(LIBDIR),$(INCLUDEDIR))) \
	tools/install/$(2).in | install -Dm644 /dev/stdin $(call staged,$(1)/$(2))

# Gives the library $(1), whose file is in place, its links and its archive of the objects $(2).
define finish_library
$(Q)chmod 644 $(call staged,$(LIBDIR)/$(1).so.$(VERSION))
$(Q)ln -sf $(1).so.$(VERSION) $(call staged,$(LIBDIR)/$(1).so.$(SOVERSION))
$(Q)ln -sf $(1).so.$(SOVERSION) $(call staged,$(LIBDIR)/$(1).so)
$(Q)CC=$(call quote,$(CC)) AR=$(call quote,$(AR)) OBJCOPY=$(call quote,$(OBJCOPY)) \
	tools/install/archive $(call staged,$(LIBDIR)/$(1).a) $(BUILD)/$(1).map $(2)
endef

refresh_linker_cache = $(if $(DESTDIR),,$(if $(filter /usr/% /lib%,$(LIBDIR)),-$(Q)$(LDCONFIG)))

.PHONY: install install-libraries install-headers install-tool install-manual uninstall deb
install: install-libraries install-headers install-tool install-manual
	$(refresh_linker_cache)
	@echo Installed Ferry $(VERSION) in $(call staged,$(PREFIX)).

install-libraries: $(BUILD)/lib/libferry.so $(BUILD)/lib/libferry-math.so
	$(Q)install -D $(BUILD)/lib/libferry.so $(call staged,$(LIBDIR)/libferry.so.$(VERSION))
	$(call finish_library,libferry,$(LIB_OBJECTS))
	$(Q)$(call link_math,$(call staged,$(LIBDIR)/libferry-math.so.$(VERSION))) $(call runpath)
	$(call finish_library,libferry-math,$(MATH_OBJECTS))
	$(Q)$(call fill_in,$(LIBDIR)/pkgconfig,ferry.pc)
	$(Q)$(call fill_in,$(LIBDIR)/pkgconfig,ferry-math.pc)
	$(Q)$(call fill_in,$(LIBDIR)/cmake/Ferry,FerryConfig.cmake)
	$(Q)$(call fill_in,$(LIBDIR)/cmake/Ferry,FerryConfigVersion.cmake)

install-headers:
	$(Q)install -Dm644 -t $(call staged,$(INCLUDEDIR)/ferry) $(PUBLIC_HEADERS)
	$(Q)install -Dm644 -t $(call staged,$(INCLUDEDIR)/ferry/math) $(MATH_HEADERS)
	$(Q)install -m644 include/uapi/ferry.h $(call staged,$(INCLUDEDIR)/ferry/uapi.h)

install-tool: $(BUILD)/bin/ferry
	$(Q)install -d $(call staged,$(BINDIR))
	$(Q)$(LINK) -o $(call staged,$(BINDIR)/ferry) $(call objects,$(TOOL_SOURCES)) \
		-L$(BUILD)/lib -lferry $(TOOL_LDLIBS) $(call runpath,/$(call way,$(BINDIR),$(LIBDIR)))
	$(Q)chmod 755 $(call staged,$(BINDIR)/ferry)
	$(Q)install -Dm644 tools/ferry/completion.bash \
		$(call staged,$(DATADIR)/bash-completion/completions/ferry)
	$(Q)install -Dm644 -t $(call staged,$(UDEVDIR)) tools/udev/60-ferry.rules

install-manual: man
	$(Q)install -Dm644 -t $(call staged,$(MANDIR)/man1) $(BUILD)/share/man/man1/*.1
	$(Q)install -Dm644 -t $(call staged,$(MANDIR)/man7) docs/ferry.7
ifeq ($(KERNEL_DOC),)
	@echo "Leaving out the functions' man pages: there is no kernel-doc." \
		"It comes with the kernel's headers (linux-kbuild-* on Debian), or set KERNEL_DOC."
else
	$(Q)tools/install/man3 $(call quote,$(KERNEL_DOC)) $(VERSION) \
		$(call staged,$(MANDIR)/man3) $(PUBLIC_HEADERS) $(MATH_HEADERS)
endif

uninstall:
	$(Q)rm -f $(call staged,$(BINDIR)/ferry) $(call staged,$(UDEVDIR)/60-ferry.rules) \
		$(call staged,$(DATADIR)/bash-completion/completions/ferry) \
		$(foreach name,ferry ferry-math,$(call staged,$(LIBDIR)/pkgconfig/$(name).pc) \
			$(foreach end,a so so.$(SOVERSION) so.$(VERSION), \
				$(call staged,$(LIBDIR)/lib$(name).$(end)))) \
		$(call staged,$(MANDIR)/man1/ferry.1) $(call staged,$(MANDIR)/man1)/ferry-*.1 \
		$(call staged,$(MANDIR)/man3)/ferry_*.3* $(call staged,$(MANDIR)/man7/ferry.7)
	$(Q)rm -rf $(call staged,$(INCLUDEDIR)/ferry) $(call staged,$(LIBDIR)/cmake/Ferry)
	$(refresh_linker_cache)

# dpkg-buildpackage writes in the source and beside it, so it gets a copy. It must not inherit this
# make's variables, such as BUILD.
DEB_SOURCES := Makefile Kbuild dkms.conf README.md CHANGELOG.md LICENSES debian docs include kmod lib tools
deb:
	@command -v dh_dkms >/dev/null || { echo 'make deb needs: tools/setup build deb' >&2; false; }
	$(Q)rm -rf $(BUILD)/deb && mkdir -p $(BUILD)/deb/ferry-$(VERSION)
	$(Q)cp -a $(DEB_SOURCES) $(BUILD)/deb/ferry-$(VERSION)
	$(Q)cd $(BUILD)/deb/ferry-$(VERSION) && \
		env -u MAKEFLAGS -u MFLAGS -u MAKELEVEL -u BUILD -u DESTDIR -u SANITIZE \
		KERNEL_DOC=$(call quote,$(abspath $(KERNEL_DOC))) dpkg-buildpackage --build=binary \
		--no-sign --build-profiles=pkg.ferry.own-kernel-doc
	$(Q)rm -rf $(BUILD)/deb/ferry-$(VERSION)
	@ls $(BUILD)/deb/*.deb
