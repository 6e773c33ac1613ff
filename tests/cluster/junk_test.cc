// What a worker makes of what it should not be sent.

#include <arpa/inet.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <future>

#include "chorus/actors/cluster/network.h"
#include "tests/cluster/support.h"
#include "tests/cluster/worker_process.h"

namespace chorus::testing {
namespace {

using namespace cluster;  // NOLINT(google-build-using-namespace)
using namespace std::string_literals;

int Connect(const WorkerProcess& worker) {
  const sockaddr_in address = {
      AF_INET, htons(Unwrap(Address::Parse(worker.address())).port), {htonl(INADDR_LOOPBACK)}};
  const int own = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  REQUIRE(connect(own, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  return own;
}

// Returns once the worker has hung up.
void SendRaw(const WorkerProcess& worker, const std::string& bytes) {
  const int own = Connect(worker);
  send(own, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  for (char answer[256]; read(own, answer, sizeof answer) > 0;) {
  }
  close(own);
}

const Hello kHello = {.workers = 1,
                      .replicas = 1,
                      .replicas_on_host = 1,
                      .platform = "host",
                      .limits = {.staging_bytes = 1024, .feed_items = 1, .feed_bytes = 1}};

// Says `hello`, sends `packet` if it is welcome, and gives why the call has ended.
absl::Status SendInCall(const WorkerProcess& worker, const Packet& packet,
                        const Hello& hello = kHello) {
  const Dialer dialer = Unwrap(MakeDialer({}));
  const std::shared_ptr<Call> call = dialer(worker.address(), hello);
  const auto read = [&] {
    const auto done = std::make_shared<std::promise<absl::Status>>();
    call->Read([done](const absl::StatusOr<Packet>& answer) { done->set_value(answer.status()); });
    return done->get_future().get();
  };
  absl::Status status = read();
  if (status.ok()) call->Write(packet, [] {});
  while (status.ok()) status = read();
  call->Close(status);
  return status;
}

HostBuffer Header(const Link::PieceHeader& header) {
  return Unwrap(HostBuffer::CopyOf(std::as_bytes(std::span(&header, 1))));
}

// With the message's fields, and none of its buffers.
Packet PacketOf(const HostBuffer& fields) {
  return {Header({0, Link::PieceHeader::kFields, fields.size(), fields.size()}), fields};
}
Packet PacketOf(const ToWorker& message) { return PacketOf(Encode(message).back()); }

TEST_CASE("junk and oversized messages cost a worker under 10 MB, and no job") {
  const WorkerProcess worker;
  Rig rig(On({worker.address(), worker.address()}, {.replicas = 2}));
  const Handle running = StartEndlessSum(rig, 1000);
  std::ofstream(Cat("/proc/", worker.pid(), "/clear_refs")) << "5";  // Resets the peak.
  const int64_t before = worker.Memory("VmRSS");
  const auto check_cost = [&](const char* what) {
    INFO(what);
    CHECK(worker.Memory("VmHWM") - before < 10'000'000);
  };

  const std::string preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
  const std::string flood(64 << 20, '\x7f');
  for (const std::string& junk :
       {flood.substr(0, 32), flood, "GET / HTTP/1.1\r\n\r\n"s, preface + flood})
    SendRaw(worker, junk);
  check_cost("bytes that are no call");

  const auto order = [](command::Command command, int replica = 0) {
    return PacketOf(command::Orders{
        .replica = replica, .orders = {std::make_shared<command::Command>(std::move(command))}});
  };
  const auto payload = std::make_shared<command::Payload>(command::Payload{Floats(10, 1)});
  const std::vector<Packet> malformed = {
      {Bytes({200, 1, 2})},
      {Header({.size = int64_t{2} << 30, .whole = int64_t{2} << 30})},
      {Header({.whole = int64_t{1} << 60})},
      {Header({.size = 9, .whole = 8})},
      {Header({.size = -1})},
      PacketOf(Bytes({200, 1, 2})),
      PacketOf(HostBuffer()),
      order({.payload = payload}),
      order({}, 7),
      PacketOf(FeedOrder{.feed = {7}}),
      PacketOf(PeerMessage())};
  for (const Packet& packet : malformed) CHECK(!SendInCall(worker, packet).ok());
  CHECK(std::ranges::count(worker.Ask("warnings"), ';') == std::ssize(malformed));
  check_cost("malformed messages");

  CHECK(!SendInCall(worker,
                    {HostBuffer::Borrow(const_cast<char*>(flood.data()), 2 * Link::kPacketBytes)})
             .ok());
  check_cost("an oversized message in a call");

  const grpc::Slice slice(flood);
  const grpc::ByteBuffer request(&slice, 1);
  grpc::ByteBuffer answer;
  grpc::ClientContext context;
  grpc::CompletionQueue queue;
  grpc::Status status;
  grpc::ChannelArguments direct;
  direct.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto call =
      grpc::GenericStub(
          grpc::CreateCustomChannel(worker.address(), grpc::InsecureChannelCredentials(), direct))
          .PrepareUnaryCall(&context, "/chorus.v2.Worker/Serve", request, &queue);
  call->StartCall();
  call->Finish(&answer, &status, nullptr);
  void* tag = nullptr;
  bool finished = false;
  REQUIRE(queue.Next(&tag, &finished));
  CHECK_THAT(status.error_message(),
             Contains("it serves /chorus.v1.Worker/Serve, and not /chorus.v2."));
  check_cost("an oversized message of another version");

  Hello absurd = kHello;
  absurd.worker = 1;
  REQUIRE_ERROR(SendInCall(worker, {}, absurd), kInvalidArgument, "no worker 1");
  RequireStillRunning(rig, running);
}

TEST_CASE("a worker that runs out of file descriptors keeps its job, and then serves again") {
  const WorkerProcess worker;
  Rig rig(On({worker.address(), worker.address()}, {.replicas = 2}));
  const Handle running = StartEndlessSum(rig, 1000);
  const rlimit few = {64, 64};
  REQUIRE(prlimit(worker.pid(), RLIMIT_NOFILE, &few, nullptr) == 0);
  std::vector<int> idle(100);
  for (int& connection : idle) connection = Connect(worker);
  REQUIRE_ERROR(Runtime::Start(On({worker.address()}, {.silence_limit = absl::Seconds(1)})),
                kUnavailable, "cannot connect");
  for (const int connection : idle) close(connection);
  REQUIRE_OK(Runtime::Start(On({worker.address()})));
  RequireStillRunning(rig, running);
}

}  // namespace
}  // namespace chorus::testing
