// The handshake is made of CAF's own types, and stays as it is in every version:
//   to the worker:   int32 version, actor link, string hello
//   and back:        int32 status code, string welcome or error, actor link

#include "chorus/actors/cluster/network.h"

#include <caf/actor_system_config.hpp>
#include <caf/detail/sync_request_bouncer.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <caf/thread_hook.hpp>

#include "chorus/actors/cluster/basp.h"
#include "chorus/actors/cluster/tls.h"
#include "chorus/actors/support/settings.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr caf::timespan kHeartbeat = milliseconds(250);
constexpr caf::timespan kSilence = seconds(2);
// For a live worker to open its devices.
constexpr seconds kOpening(120);

struct TlsThreads final : caf::thread_hook {
  void init(caf::actor_system& /*system*/) override {}
  void thread_started() override { IsolateTlsErrorsOnThisThread(); }
  void thread_terminates() override {}
};

absl::Status Explain(const caf::error& error, bool tls) {
  if (error == caf::sec::connection_timeout || error == caf::sec::request_timeout) {
    return Unavailable("it does not answer",
                       tls ? "" : "; if it uses TLS, give a certificate, a key and an authority");
  }
  if (error == caf::sec::cannot_connect_to_node && !tls) return Unavailable("cannot connect");
  if (error == caf::sec::disconnect_during_handshake || error == caf::sec::cannot_connect_to_node) {
    return Unavailable(
        "it refused the connection; ",
        tls ? "both sides need TLS, with certificates from the authority that the other trusts"
            : "if it uses TLS, give a certificate, a key and an authority");
  }
  return Unavailable("it is not a Chorus worker");
}

// CAF leaves a broker's mailbox open when it ends, where a late message would keep it for ever.
void CloseMailboxAtExit(caf::io::basp_broker& broker) {
  broker.attach_functor([&mailbox = broker.mailbox()](const caf::error& reason) {
    if (mailbox.closed()) return;
    mailbox.close();
    caf::detail::sync_request_bouncer bounce{reason};
    while (mailbox.queue().new_round(1000, bounce).consumed_items > 0) {
    }
  });
}

}  // namespace

struct Network::State {
  caf::actor Middleman() {
    return caf::actor_cast<caf::actor>(tls ? system->openssl_manager().actor_handle()
                                           : system->middleman().actor_handle());
  }

  absl::StatusOr<caf::actor> Find(const Address& address, const std::atomic<bool>& stop) {
    const caf::scoped_actor self(*system);
    const Clock::time_point give_up = Clock::now() + kSilence;
    caf::actor worker;
    caf::error error;
    // CAF also times out a handshake that has merely had no answer by the next heartbeat.
    do {
      self->request(Middleman(), seconds(5), caf::connect_atom_v, address.host, address.port)
          .receive(
              [&](const caf::node_id&, const caf::strong_actor_ptr& published,
                  const std::set<std::string>&) {
                worker = caf::actor_cast<caf::actor>(published);
                error = {};
              },
              [&](caf::error& failure) { error = std::move(failure); });
    } while (error == caf::sec::connection_timeout && !stop && Clock::now() < give_up);
    if (!worker) return Explain(error, tls);
    return worker;
  }

  bool tls = false;
  caf::actor_system_config config;
  std::optional<caf::actor_system> system;
  caf::actor door;
};

absl::StatusOr<std::unique_ptr<Network>> Network::Start(const TlsFiles& tls) {
  auto state = std::make_unique<State>();
  caf::actor_system_config& config = state->config;
  config.load<caf::io::middleman>();
  state->tls = UsesTls(tls);
  if (state->tls) {
    CHORUS_RETURN_IF_ERROR(CheckTlsFiles(tls));
    config.openssl_certificate = tls.certificate;
    config.openssl_key = tls.key;
    config.openssl_cafile = tls.authority;
    config.load<caf::openssl::manager>().add_thread_hook<TlsThreads>();
  }
  config.set("scheduler.max-threads", 1);
  config.set("middleman.app-identifiers", std::vector<std::string>{"chorus"});
  config.set("middleman.heartbeat-interval", kHeartbeat);
  config.set("middleman.connection-timeout", kSilence);
  TuneScheduler(config);
  Link::Configure(config);
  caf::actor_system& system = state->system.emplace(config);
  system.middleman().backend().post([&system] { CloseMailboxAtExit(BaspOf(system)); });
  return std::unique_ptr<Network>(new Network(std::move(state)));
}

Network::Network(std::unique_ptr<State> state) : state_(std::move(state)) {}

Network::~Network() {
  if (state_->door)
    caf::anon_send_exit(std::exchange(state_->door, nullptr), caf::exit_reason::user_shutdown);
  state_->system->middleman().backend().post(Link::CloseAll);
}

absl::StatusOr<uint16_t> Network::Serve(const Address& address, Host host) {
  state_->door = state_->system->spawn([host](caf::event_based_actor* self) -> caf::behavior {
    self->set_default_handler(caf::drop);
    return {[self, host](int32_t version, const caf::actor& counterpart, std::string& hello) {
      const auto caller = caf::actor_cast<caf::actor>(self->current_sender());
      if (!caller || !counterpart) return;
      const Link link = Link::Spawn(self->system());
      link.Pair(counterpart);
      auto answer = [caller, link](const absl::StatusOr<std::string>& welcome) {
        const absl::Status& status = welcome.status();
        caf::anon_send(caller, static_cast<int32_t>(status.code()),
                       welcome.value_or(std::string(status.message())),
                       status.ok() ? link.actor() : nullptr);
        if (!status.ok()) link.Close(status);
      };
      if (version == detail::kProtocolVersion) return host(std::move(hello), link, answer);
      answer(FailedPrecondition("it speaks protocol version ", detail::kProtocolVersion,
                                ", but the application speaks ", version,
                                "; run the same release of Chorus on both"));
    }};
  });
  absl::StatusOr<uint16_t> bound;
  const caf::scoped_actor self(*state_->system);
  self->request(state_->Middleman(), caf::infinite, caf::publish_atom_v, address.port,
                caf::actor_cast<caf::strong_actor_ptr>(state_->door), std::set<std::string>(),
                address.host, /*reuse=*/true)
      .receive([&](uint16_t port) { bound = port; },
               [&](const caf::error&) {
                 bound = Unavailable("cannot listen on ", address.ToString(),
                                     ": it is in use, not allowed, or not this machine's");
               });
  return bound;
}

absl::StatusOr<Network::Accepted> Network::Connect(const Address& address, const std::string& hello,
                                                   const std::atomic<bool>& stop, int version) {
  CHORUS_ASSIGN_OR_RETURN(const Address reached, address.Reach());
  CHORUS_ASSIGN_OR_RETURN(const caf::actor worker, state_->Find(reached, stop));
  const caf::scoped_actor self(*state_->system);
  const Link link = Link::Spawn(*state_->system);
  self->monitor(worker);
  self->send(worker, int32_t{version}, link.actor(), hello);
  std::optional<absl::Status> outcome;
  std::string welcome;
  for (const Clock::time_point give_up = Clock::now() + kOpening; !outcome;) {
    self->receive(
        [&](int32_t code, const std::string& message, const caf::actor& counterpart) {
          outcome = absl::Status(static_cast<absl::StatusCode>(code), message);
          if (!counterpart) return outcome->Update(Unavailable("it is shutting down"));
          link.Pair(counterpart);
          welcome = message;
        },
        [&](const caf::down_msg&) { outcome = Unavailable("the connection broke"); },
        caf::after(milliseconds(50)) >>
            [&] {
              if (stop || Clock::now() > give_up) outcome = Unavailable("it does not answer");
            });
  }
  if (outcome->ok()) return Accepted{link, std::move(welcome)};
  link.Close(*outcome);
  return *outcome;
}

}  // namespace chorus::cluster
