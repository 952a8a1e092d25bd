# SPDX-License-Identifier: MIT
# Splits what kernel-doc makes of one header into files, and turns those pages of the kernel's
# manual into a library's: with the header to include, the library to link, and C's own layout.

function put(line) {
	if (line != ".sp" || last !~ /^\.(SH|sp)/)
		print line >page
	last = line
}

function end_section() {
	if (section == "SYNOPSIS")
		put(".fi")
}

function end_page() {
	if (!page)
		return
	end_section()
	put(".SH SEE ALSO\n.BR ferry (7),\n.I <" header ">")
	close(page)
	page = section = ""
}

# The line names the page, and whether it is of a type.
function begin_page(line,    name, number) {
	match(line, /ferry_[a-z0-9_]+/)
	name = substr(line, RSTART, RLENGTH)
	number = line ~ /"(struct|union|enum) / || name ~ /_fn$/ ? "3type" : "3"
	page = pages "/" name "." number
	put(".TH " toupper(name) " " number " " date " \"Ferry " version "\" \"Ferry Manual\"")
	put(".nh\n.ad l") # Names are not to be hyphenated.
}

function synopsis(line,    kind) {
	if (line ~ /^\.B "/) {
		sub(/^\.B "/, "", line)
		sub(/\*" /, "*", line)
		sub(/" /, " ", line)
		kind = line ~ /_fn$/ ? "typedef " : ""
		put(".B " kind line "(")
	} else if (line ~ /^\.BI "./) {
		sub(/^\.BI "\(? */, "", line)
		sub(/ *" +"/, "", line)
		sub(/"$/, "", line)
		put("    " line)
	} else if (line !~ /^(\.br|\.BI "|)$/) {
		put(line)
	}
}

/^\.TH / {
	end_page()
	begin_page($0)
	next
}

/^\.SH / {
	end_section()
	section = toupper(substr($0, 5))
	gsub(/"/, "", section)
	put(".SH " (section == "RETURN" ? "RETURN VALUE" : section))
	if (section == "SYNOPSIS") {
		library = header ~ /math/ ? "\\-lferry\\-math \\-lferry" : "\\-lferry"
		put(".nf\n.BR \"#include <" header ">\" \"    /* " library " */\"\n.sp")
	}
	next
}

section == "NAME" { sub(/^(struct|union|enum|typedef) /, "") }
section == "SYNOPSIS" { synopsis($0); next }
{ put($0 == "" ? ".sp" : $0) }
END { end_page() }
