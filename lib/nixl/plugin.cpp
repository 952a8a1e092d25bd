// SPDX-License-Identifier: MIT
/*
 * The back end FERRY, as NIXL calls it. NIXL's wheels have no headers, so the types in `abi` lie in
 * memory as its own do, in the releases that release.c admits. The work is done behind agent.h.
 */
#include <cstring>
#include <ferry/log.h>
#include <ferry/version.h>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "nixl/agent.h"

namespace
{

namespace abi
{

using parameters = std::unordered_map<std::string, std::string>;
using notices = std::vector<std::pair<std::string, std::string>>;

enum memory : int {
	HOST,
	GPU
};
enum direction : int {
	READ,
	WRITE
};
enum status : int {
	PENDING = 1,
	DONE = 0,
	BAD_ARGUMENT = -2,
	FAILED = -3,
	NOT_FOUND = -4,
	NOT_ALLOWED = -6,
	UNSUPPORTED = -9,
	DISCONNECTED = -10,
};

struct start {
	std::string agent, back_end;
	const parameters *given;
};

/* NIXL passes these on unread, and gives each back to be freed. */
struct handle {
	virtual ~handle() = default;
	bool is_private = false;
};

struct span {
	uintptr_t address;
	size_t bytes;
	uint64_t device;
};

struct described_span : span {
	std::string description;
};

struct registered_span : span {
	handle *region;
};

struct spans {
	const void *virtual_table;
	memory kind;
	std::vector<registered_span> all;
};

struct extras {
	std::string notice;
	bool has_notice;
};

/* NIXL reads these in place. */
struct engine_state {
	std::string back_end;
	parameters given;
	std::vector<char> telemetry;
	std::mutex telemetry_lock;
	bool has_failed = false;
	std::string name;
	bool has_telemetry = false;
};

} // namespace abi

struct region : abi::handle {
	ferry_agent_region known = {};
	ferry_op *exposure = nullptr; /* only of the one that was registered */
};

struct request : abi::handle {
	ferry_agent_request *prepared = nullptr;
};

ferry_agent_place place_of(const abi::registered_span &span)
{
	return { &static_cast<const region *>(span.region)->known, span.address };
}

std::vector<abi::memory> memories()
{
	if (FERRY_WITH_CUDA)
		return { abi::HOST, abi::GPU };
	return { abi::HOST };
}

/* Its state comes first, and its virtual functions are in the order of NIXL's. */
class engine
{
	abi::engine_state state;
	ferry_agent *agent = nullptr;
	std::mutex remotes_lock;
	std::unordered_map<std::string, ferry_agent_remote> remotes;
	std::mutex requests_lock;
	std::unordered_set<ferry_agent_request *> requests;

	abi::status outcome(ferry_code code, const ferry_status &why) const
	{
		if (code)
			ferry_agent_complain(state.name.c_str(), &why);
		switch (code) {
		case FERRY_OK:
			return abi::DONE;
		case FERRY_INVALID_ARGUMENT:
		case FERRY_OUT_OF_RANGE:
			return abi::BAD_ARGUMENT;
		case FERRY_NOT_FOUND:
			return abi::NOT_FOUND;
		case FERRY_PERMISSION_DENIED:
		case FERRY_UNAUTHENTICATED:
			return abi::NOT_ALLOWED;
		case FERRY_UNAVAILABLE:
			return abi::DISCONNECTED;
		default:
			return abi::FAILED;
		}
	}

	/* NIXL may keep an agent that was lost, and take adding it again for done. */
	ferry_code hold_peer(const std::string &name, ferry_peer **peer, ferry_status *why)
	{
		const std::lock_guard<std::mutex> held(remotes_lock);
		const auto found = remotes.find(name);

		if (found == remotes.end()) {
			*why = { FERRY_NOT_FOUND, FERRY_SOURCE_FERRY, 0,
				 "no such agent was added" };
			return why->code;
		}
		return ferry_agent_revive(agent, &found->second, peer, why);
	}

	template <typename function> abi::status with_peer(const std::string &name, function use)
	{
		ferry_peer *peer = nullptr;
		ferry_status why;
		ferry_code code = hold_peer(name, &peer, &why);

		if (!code)
			code = use(peer, &why);
		ferry_peer_close(peer);
		return outcome(code, why);
	}

      public:
	explicit engine(const abi::start &start)
	{
		ferry_status why;

		state.back_end = start.back_end;
		state.given = *start.given;
		state.name = start.agent;
		state.has_failed = outcome(ferry_agent_open(state.name.c_str(), &agent, &why),
					   why) != abi::DONE;
	}

	virtual ~engine()
	{
		for (const auto &each : remotes)
			ferry_peer_close(each.second.peer);
		if (agent)
			ferry_agent_close(agent);
	}

	virtual bool reaches_others()
	{
		return true;
	}

	virtual bool reaches_itself()
	{
		return true;
	}

	virtual bool has_notices()
	{
		return true;
	}

	virtual std::vector<abi::memory> kinds_of_memory()
	{
		return memories();
	}

	virtual abi::status register_memory(const abi::span &span, const abi::memory &kind,
					    abi::handle *&made)
	{
		auto registered = std::make_unique<region>();
		ferry_status why;
		ferry_code code;

		registered->known = { {}, span.address, span.bytes, {} };
		if (kind == abi::GPU)
			registered->known.device = { FERRY_PLATFORM_CUDA,
						     static_cast<int32_t>(span.device) };
		code = ferry_agent_expose(agent, &registered->known, &registered->exposure, &why);
		if (!code)
			made = registered.release();
		return outcome(code, why);
	}

	/* NIXL makes no call on a request meanwhile. */
	virtual abi::status deregister_memory(abi::handle *registered)
	{
		const std::lock_guard<std::mutex> held(requests_lock);

		for (ferry_agent_request *each : requests)
			ferry_agent_strip(each, &static_cast<region *>(registered)->known);
		ferry_op_release(static_cast<region *>(registered)->exposure);
		delete registered;
		return abi::DONE;
	}

	virtual abi::status connect(const std::string &name)
	{
		std::string contact;

		if (name != state.name)
			return with_peer(name, ferry_peer_check);
		describe_agent(contact);
		return add_agent(name, contact);
	}

	virtual abi::status disconnect(const std::string &name)
	{
		const std::lock_guard<std::mutex> held(remotes_lock);
		const auto removed = remotes.extract(name);

		if (removed)
			ferry_peer_close(removed.mapped().peer);
		return removed ? abi::DONE : abi::NOT_FOUND;
	}

	virtual abi::status forget_region(abi::handle *known)
	{
		delete known;
		return abi::DONE;
	}

	virtual abi::status prepare(const abi::direction &direction, const abi::spans &local,
				    const abi::spans &remote, const std::string &name,
				    abi::handle *&made, const abi::extras *)
	{
		auto prepared = std::make_unique<request>();
		std::vector<ferry_agent_range> ranges;
		ferry_status why;
		ferry_code code;

		if (local.all.size() != remote.all.size())
			return abi::BAD_ARGUMENT;
		ranges.reserve(local.all.size());
		for (size_t i = 0; i < local.all.size(); i++) {
			if (local.all[i].bytes != remote.all[i].bytes)
				return abi::BAD_ARGUMENT;
			ranges.push_back({ place_of(local.all[i]), place_of(remote.all[i]),
					   local.all[i].bytes });
		}
		code = ferry_agent_prepare(direction == abi::WRITE, ranges.data(), ranges.size(),
					   &prepared->prepared, &why);
		if (!code) {
			const std::lock_guard<std::mutex> held(requests_lock);

			requests.insert(prepared->prepared);
			made = prepared.release();
		}
		return outcome(code, why);
	}

	virtual abi::status post(const abi::direction &, const abi::spans &, const abi::spans &,
				 const std::string &name, abi::handle *&prepared,
				 const abi::extras *extras)
	{
		const std::string *notice =
			extras && extras->has_notice ? &extras->notice : nullptr;
		const abi::status status =
			with_peer(name, [&](ferry_peer *peer, ferry_status *why) {
				return ferry_agent_post(static_cast<request *>(prepared)->prepared,
							peer, state.name.c_str(),
							notice ? notice->data() : nullptr,
							notice ? notice->size() : 0, why);
			});

		return status == abi::DONE ? check(prepared) : status;
	}

	virtual abi::status check(abi::handle *posted)
	{
		ferry_status why;
		const ferry_code code =
			ferry_agent_check(static_cast<request *>(posted)->prepared, &why);

		return code == FERRY_DEADLINE_EXCEEDED ? abi::PENDING : outcome(code, why);
	}

	virtual abi::status release(abi::handle *prepared)
	{
		ferry_agent_request *released = static_cast<request *>(prepared)->prepared;
		std::unique_lock<std::mutex> held(requests_lock);

		requests.erase(released);
		held.unlock();
		ferry_agent_release(released);
		delete prepared;
		return abi::DONE;
	}

	/* These three are for kernels that transfer by themselves. */
	virtual abi::status make_remote_view()
	{
		return abi::UNSUPPORTED;
	}

	virtual abi::status make_local_view()
	{
		return abi::UNSUPPORTED;
	}

	virtual void release_view()
	{
	}

	virtual abi::status describe_region(const abi::handle *registered, std::string &description)
	{
		const ferry_agent_region &known = static_cast<const region *>(registered)->known;

		description.assign(reinterpret_cast<const char *>(&known), sizeof(known));
		return abi::DONE;
	}

	virtual abi::status describe_agent(std::string &contact)
	{
		contact.assign(reinterpret_cast<const char *>(ferry_agent_describe(agent)),
			       sizeof(ferry_agent_contact));
		return abi::DONE;
	}

	virtual abi::status add_agent(const std::string &name, const std::string &contact)
	{
		ferry_agent_remote remote = {};
		ferry_status why;
		const ferry_code code = ferry_agent_reach(agent, name.c_str(), contact.data(),
							  contact.size(), &remote, &why);
		const std::lock_guard<std::mutex> held(remotes_lock);

		if (!code)
			ferry_peer_close(std::exchange(remotes[name], remote).peer);
		return outcome(code, why);
	}

	virtual abi::status learn_remote_region(const abi::described_span &span,
						const abi::memory &, const std::string &,
						abi::handle *&made)
	{
		auto learned = std::make_unique<region>();

		if (span.description.size() != sizeof(learned->known))
			return abi::BAD_ARGUMENT;
		memcpy(&learned->known, span.description.data(), sizeof(learned->known));
		made = learned.release();
		return abi::DONE;
	}

	virtual abi::status learn_own_region(abi::handle *registered, abi::handle *&made)
	{
		auto learned = std::make_unique<region>();

		learned->known = static_cast<region *>(registered)->known;
		made = learned.release();
		return abi::DONE;
	}

	virtual abi::status take_notices(abi::notices &notices)
	{
		const auto take = [](const char *sender, const void *message, size_t size,
				     void *list) noexcept {
			static_cast<abi::notices *>(list)->emplace_back(
				sender,
				size ? std::string(static_cast<const char *>(message), size) : "");
		};
		ferry_status why;

		return outcome(ferry_agent_take_notices(agent, take, &notices, &why), why);
	}

	virtual abi::status notify(const std::string &name, const std::string &message)
	{
		return with_peer(name, [&](ferry_peer *peer, ferry_status *why) {
			return ferry_agent_notify(state.name.c_str(), peer, message.data(),
						  message.size(), why);
		});
	}

	virtual abi::status query_storage()
	{
		return abi::UNSUPPORTED;
	}

	virtual abi::status estimate_cost()
	{
		return abi::UNSUPPORTED;
	}
};

struct {
	int interface = 1;
	engine *(*create)(const abi::start *) = [](const abi::start *start) {
		return new engine(*start);
	};
	void (*destroy)(engine *) = [](engine *made) { delete made; };
	const char *(*name)() = [] { return "FERRY"; };
	const char *(*version)() = [] { return FERRY_VERSION; };
	abi::parameters (*defaults)() = [] { return abi::parameters(); };
	std::vector<abi::memory> (*kinds_of_memory)() = memories;
} plugin;

} // namespace

extern "C" void *nixl_plugin_init()
{
	ferry_status why;

	/* NIXL passes on only codes, so the causes go where its own messages do. */
	if (!secure_getenv("FERRY_LOG"))
		ferry_log_set(FERRY_LOG_WARNING, nullptr, nullptr);
	if (!ferry_check_nixl_release(&why))
		return &plugin;
	ferry_agent_complain("", &why);
	return nullptr;
}

extern "C" void nixl_plugin_fini()
{
}
