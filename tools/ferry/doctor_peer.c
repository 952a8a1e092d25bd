// SPDX-License-Identifier: MIT
/* ferry doctor --peer: what answers at an address, and each transport to it. */
#include <errno.h>
#include <string.h>

#include "doctor.h"

static const char *port_of(const char *address)
{
	const char *colon = strrchr(address, ':');

	return colon ? colon + 1 : "";
}

static void fix_listener(struct report *report, const char *advice)
{
	const char *address = report->options->channel.to;
	bool as_it_is = !strncmp(address, "unix:", 5) || !strncmp(address, "127.", 4) ||
			!strncmp(address, "localhost:", 10) || *address == '[';
	bool is_ipv4 = address[strspn(address, "0123456789.")] == ':';

	report_fix(report, "ferry doctor --listen %s  # there%s",
		   shell_word(as_it_is ? address :
					 FORMAT("%s:%s", is_ipv4 ? "0.0.0.0" : "[::]",
						port_of(address)))
			   .text,
		   advice);
}

static void explain_unreached(struct report *report, struct ferry_status *why)
{
	const struct channel_options *options = &report->options->channel;
	int error = why->source == FERRY_SOURCE_SYSTEM ? why->native : 0;
	const char *message = first_line(why);

	if (error == ECONNREFUSED || (error == ENOENT && !strncmp(options->to, "unix:", 5))) {
		report_add(report, GRADE_FAIL, "peer", "nobody-listens", "nobody listens: %s",
			   message);
		fix_listener(report, "");
	} else if (why->code == FERRY_UNAUTHENTICATED || why->code == FERRY_PERMISSION_DENIED) {
		report_add(report, GRADE_FAIL, "peer", "secret", "%s", message);
		report_fix(report,
			   "ferry doctor --peer %s --secret-file FILE%s  # with the peer's secret",
			   shell_word(options->to).text, options->tls ? " --tls" : "");
	} else if (why->code == FERRY_FAILED_PRECONDITION && strstr(message, "uses TLS")) {
		report_add(report, GRADE_FAIL, "peer", "tls", "%s", message);
		report_fix(report, "ferry doctor --peer %s%s%s%s", shell_word(options->to).text,
			   options->secret_file ? " --secret-file " : "",
			   options->secret_file ? shell_word(options->secret_file).text : "",
			   options->tls ? "" : " --tls");
	} else if (why->code == FERRY_DEADLINE_EXCEEDED || why->code == FERRY_UNAVAILABLE) {
		report_add(
			report, GRADE_FAIL, "peer", "no-answer",
			"%s; the route, a firewall, a stopped process or another kind of server can cause that",
			message);
		report_fix(report, "ss -ltnp  # there: shows what listens, and on which address");
	} else {
		report_add(report, GRADE_FAIL, "peer", "cannot-connect", "%s", message);
	}
}

static void explain_transport(struct report *report, enum ferry_transport transport,
			      const struct session *first, struct ferry_status *why)
{
	const char *name = ferry_transport_name(transport);

	if (transport == FERRY_TRANSPORT_VERBS && !(first->own.has_rdma && first->peers.has_rdma)) {
		report_add(report, GRADE_NOTE, name, "no-port",
			   "%s a usable RDMA port; `ferry doctor` says why",
			   first->own.has_rdma	 ? "the peer lacks" :
			   first->peers.has_rdma ? "this end lacks" :
						   "neither end has");
	} else if (transport == FERRY_TRANSPORT_VERBS) {
		report_add(report, GRADE_WARN, name, "no-link",
			   "both ends have RDMA, but it does not join them: %s",
			   text_after(first_line(why), " is not there: "));
		report_fix(
			report,
			"FERRY_LOG=info ferry doctor  # at both ends: compare the GIDs; RoCE needs UDP port 4791 open");
	} else {
		report_add(report, why->code == FERRY_FAILED_PRECONDITION ? GRADE_NOTE : GRADE_WARN,
			   name, "no-link", "%s", text_after(first_line(why), " is not there: "));
	}
}

static void try_other(struct report *report, enum ferry_transport transport,
		      const struct session *first)
{
	struct channel_options options = report->options->channel;
	struct session session = { .own = first->own };
	struct ferry_status why;
	enum ferry_code code = FERRY_UNAVAILABLE;

	options.transport = transport;
	report_doing(report, FORMAT("connecting over %s", ferry_transport_name(transport)));
	if (transport != FERRY_TRANSPORT_VERBS || (first->own.has_rdma && first->peers.has_rdma))
		code = session_connect(&session, &options, &why);
	if (code)
		explain_transport(report, transport, first, &why);
	else
		code = session_examine(&session, report, true, &why);
	report_doing(report, "disconnecting");
	session_close(&session, code, &why);
}

static void describe_peer(struct report *report, const struct session *session)
{
	const struct ferry_peer *peer = session->channel.peer;
	const char *note = ferry_peer_transport_note(peer);

	report->chosen = ferry_peer_transport(peer);
	report_add(report, GRADE_OK, "peer", "", "reached '%s'; Ferry chooses %s",
		   ferry_peer_name(peer), ferry_transport_name(report->chosen));
	if (session_has_doctor(session))
		return;
	if (*note)
		report_add(report, GRADE_NOTE, "peer", "passed-over", "not used: %.*s",
			   (int)strcspn(note, "\n"), note);
	report_add(
		report, GRADE_NOTE, "peer", "not-a-doctor",
		"it is an application's node, so no data was tried. That takes a doctor at the other end");
	fix_listener(report, ", on a free port");
}

void check_peer(struct report *report)
{
	struct session first = { 0 };
	struct ferry_status why;
	enum ferry_code code;
	bool has_doctor;

	report_doing(report, "starting CUDA and RDMA");
	first.own = hello_of_machine();
	report_doing(report, "connecting");
	code = session_connect(&first, &report->options->channel, &why);
	if (code)
		explain_unreached(report, &why);
	else
		describe_peer(report, &first);
	has_doctor = !code && session_has_doctor(&first);
	if (has_doctor)
		code = session_examine(&first, report, true, &why);
	report_doing(report, "disconnecting");
	session_close(&first, code, &why);

	for (int transport = FERRY_TRANSPORT_SHM; has_doctor && ferry_transport_name(transport);
	     transport++)
		if (transport != (int)report->chosen)
			try_other(report, transport, &first);
}
