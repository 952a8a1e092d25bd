# SPDX-License-Identifier: MIT
# Writes a linker version script from the declarations that begin with FERRY_API.
#
# A function stays in the node that the .symbols file records for it. The others go into this
# release's node or, once that is recorded and so frozen, into one that promises nothing.

FILENAME ~ /\.symbols$/ {
	if (!($1 in members))
		nodes[++count] = $1
	members[$1] = ""
	node_of[$2] = $1
	next
}

!open_node {
	open_node = family "_" release
	if (open_node in members)
		open_node = family "_UNRELEASED"
}

/^FERRY_API/ { declaring = 1 }

declaring && match($0, /ferry_[a-z0-9_]+\(/) {
	name = substr($0, RSTART, RLENGTH - 1)
	node = name in node_of ? node_of[name] : open_node
	if (!(node in members))
		nodes[++count] = node
	members[node] = members[node] "\t" name ";\n"
	declaring = 0
}

END {
	for (i = 1; i <= count; i++) {
		printf "%s {\nglobal:\n%s", nodes[i], members[nodes[i]]
		print i == 1 ? "local:\n\t*;\n};" : "} " nodes[i - 1] ";"
	}
}
