# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# The cache of downloads and slow builds, and unpacking distribution packages into it.
# Sourced. Nothing here installs a package or needs root.

cache=${FERRY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ferry}
[[ $cache == /* ]] || cache=$PWD/$cache
PATH=$PATH:/usr/sbin:/sbin
shopt -s inherit_errexit

say() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
}

# 125 tells a failure of the rig from one of the command that it runs, as with env and timeout.
die() {
	say "$@"
	exit 125
}

# need COMMAND:PACKAGE...
need() {
	local pair packages=()
	for pair; do
		command -v "${pair%%:*}" >/dev/null || packages+=("${pair#*:}")
	done
	((${#packages[@]} == 0)) || die "missing programs; run: apt-get install ${packages[*]}"
}

# cached ENTRY FILL [ARGUMENT...]: unless $cache/ENTRY exists, runs FILL in an empty directory
# that then becomes it. An entry appears whole or not at all, and never changes afterwards.
cached() {
	local entry=$cache/$1
	shift
	[[ ! -d $entry ]] || return 0
	mkdir -p "${entry%/*}" || die "cannot write to the cache; set FERRY_CACHE"
	(
		flock 9
		[[ ! -d $entry ]] || exit 0
		trap 'rm -rf "$entry.partial"' EXIT
		rm -rf "$entry.partial"
		mkdir "$entry.partial"
		cd "$entry.partial" || exit
		"$@" >&2
		mv "$entry.partial" "$entry"
	) 9>"$entry.lock"
}

# digest FILE...: a short name for the files' names and contents.
digest() {
	sha256sum -- "$@" | sha256sum | cut -c1-16
}

# packages_matching PREFIX REGEX: what apt offers, oldest version first.
packages_matching() {
	command -v apt-cache >/dev/null || die "kernel packages can be fetched on Debian and Ubuntu only"
	apt-cache pkgnames "$1" | { grep -Ex "$2" || true; } | sort -V
}

# unpack_packages PACKAGE...: into the current directory. apt checks each download's hash.
unpack_packages() {
	local deb log
	say "fetching $*"
	log=$(apt-get -q download "$@" 2>&1) ||
		die "the download failed; apt-get update may help:"$'\n'"$log"
	for deb in ./*.deb; do
		dpkg-deb -x "$deb" .
		rm "$deb"
	done
}

# unpack_kernel_source PATTERN...: the paths of the kernel source that match, into the
# current directory. Takes 6.12 where it is offered, and otherwise the newest.
unpack_kernel_source() {
	local offered package
	offered=$(packages_matching linux-source- 'linux-source-[0-9.]+')
	package=$(grep -Fx linux-source-6.12 <<<"$offered" || tail -n 1 <<<"$offered")
	[[ $package ]] || die "apt offers no linux-source package; run apt-get update"
	mkdir .package
	(cd .package && unpack_packages "$package")
	tar -xf "$(find .package -type f -name 'linux-source-*.tar.*')" \
		--strip-components=1 --no-same-owner --wildcards "${@/#/*/}"
	rm -rf .package
}
