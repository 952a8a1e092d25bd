# SPDX-License-Identifier: MIT
# Writes a linker version script from the declarations that begin with FERRY_API.
BEGIN { print node " {\nglobal:" }
/^FERRY_API/ { declaring = 1 }
declaring && match($0, /ferry_[a-z0-9_]+\(/) {
	print "\t" substr($0, RSTART, RLENGTH - 1) ";"
	declaring = 0
}
END { print "local:\n\t*;\n};" }
