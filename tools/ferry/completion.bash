# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Completion for the ferry command, which works out the candidates from its own tables.

_ferry() {
	local word words=() current=$2
	# Bash splits --option=value into three words.
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		[[ $word == = ]] || words+=("$word")
	done
	[[ $current != = ]] || current=
	mapfile -t COMPREPLY < <("${1/#\~\//$HOME/}" --complete "${words[@]}" "$current" 2>/dev/null)
	if [[ ${COMPREPLY[0]-} == :files ]]; then
		compopt -o filenames 2>/dev/null
		mapfile -t COMPREPLY < <(compgen -f -- "$current")
	fi
}

complete -F _ferry ferry
