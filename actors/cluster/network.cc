#include "chorus/actors/cluster/network.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "chorus/actors/cluster/access.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/thread.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::cluster {
namespace {

// The one method. Its messages are packets, and the Hello is in its metadata.
constexpr char kMethod[] = "/chorus.v1.Worker/Serve";
constexpr char kHelloKey[] = "hello-bin";

std::map<std::string, int> ChannelSettings(absl::Duration silence_limit) {
  const auto limit =
      static_cast<int>(std::min<int64_t>(absl::ToInt64Milliseconds(silence_limit), INT_MAX));
  return {
      {GRPC_ARG_KEEPALIVE_TIME_MS, std::min(limit / 4, 1000)},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, limit},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
      {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, Link::kPacketBytes + 1024},
      // These two are for the application: how long it tries to connect, and that it goes direct.
      {GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, std::min(limit, 10'000)},
      {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
      {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
      {GRPC_ARG_ENABLE_RETRIES, 0},
      // And these keep strangers from holding much of a worker.
      {GRPC_ARG_MAX_CONCURRENT_STREAMS, 1},
      {GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000},
      {GRPC_ARG_MAX_CONNECTION_IDLE_MS, 10'000}};
}

// The thread that runs a completion queue's callbacks.
class Poller : public std::enable_shared_from_this<Poller> {
 public:
  explicit Poller(std::unique_ptr<grpc::CompletionQueue> queue) : queue_(std::move(queue)) {}

  /// Ends the thread once no callback is left to come, and waits for that at most `patience`.
  void Stop(absl::Duration patience) {
    EndOne();
    if (!thread_.joinable()) return Run();
    WaitUntil(this, [&] { return pending_ == 0; }, patience) ? thread_.join() : thread_.detach();
  }

  absl::Status Start() {
    // Once glibc has seen a block of this size freed, it keeps that much spare. Otherwise it gives
    // gRPC's buffers back to the kernel after each packet, which halves a transfer's speed.
    void* volatile large = std::malloc(16 << 20);
    std::free(large);
    CHORUS_ASSIGN_OR_RETURN(thread_,
                            StartThread("network", [self = shared_from_this()] { self->Run(); }));
    return absl::OkStatus();
  }
  /// Keeps the queue open for as long as the result lives.
  std::shared_ptr<void> Hold() {
    ++pending_;
    return {nullptr, [self = shared_from_this()](void*) { self->EndOne(); }};
  }
  grpc::CompletionQueue* queue() const { return queue_.get(); }
  /// The tag for an operation, whose end calls `done` with whether it succeeded.
  void* Then(std::function<void(bool)> done) {
    ++pending_;
    return new std::function<void(bool)>(std::move(done));
  }

 private:
  void Run() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      (*std::unique_ptr<std::function<void(bool)>>(static_cast<std::function<void(bool)>*>(tag)))(
          ok);
      EndOne();
    }
  }
  void EndOne() {
    if (--pending_ > 0) return;
    queue_->Shutdown();
    Wake(this);
  }

  const std::unique_ptr<grpc::CompletionQueue> queue_;
  // The callbacks to come, the holds, and one for Stop().
  std::atomic<int64_t> pending_ = 1;
  std::thread thread_;
};

// What the two ends have in common. No bytes are copied in either direction.
template <class Context, class Stream>
struct GrpcCall : Call, std::enable_shared_from_this<GrpcCall<Context, Stream>> {
  using ReadDone = std::function<void(absl::StatusOr<Packet>)>;

  explicit GrpcCall(Poller& poller) : poller(poller) {}

  void Read(ReadDone done) override {
    stream->Read(&received, Then([this, done = std::move(done)](bool ok) {
      const auto slices = std::make_shared<std::vector<grpc::Slice>>();
      if (!ok || !std::exchange(received, {}).Dump(slices.get()).ok()) return Explain(done);
      Packet packet;
      for (const grpc::Slice& slice : *slices)
        packet.emplace_back(slices, std::span((std::byte*)slice.begin(), slice.size()));
      done(std::move(packet));
    }));
  }

  void Write(const Packet& packet, std::function<void()> done) override {
    std::vector<grpc::Slice> slices;
    for (const HostBuffer& part : packet) {
      const auto drop = [](void* owner) { delete static_cast<HostBuffer*>(owner); };
      if (part.size() > 0)
        slices.emplace_back(part.data(), part.size(), drop, new HostBuffer(part));
    }
    written = true;
    stream->Write(grpc::ByteBuffer(slices.data(), slices.size()),
                  Then([done = std::move(done)](bool /*ok*/) { done(); }));
  }

  void Close(const absl::Status& /*cause*/) override { context.TryCancel(); }
  /// Tells a reader why the call has ended.
  virtual void Explain(const ReadDone& done) = 0;

  void* Then(std::function<void(bool)> done) {
    return poller.Then(
        [self = this->shared_from_this(), done = std::move(done)](bool ok) { done(ok); });
  }

  Poller& poller;
  Context context;
  std::unique_ptr<Stream> stream;
  grpc::ByteBuffer received;
  bool written = false;
};

struct ApplicationCall final : GrpcCall<grpc::ClientContext, grpc::GenericClientAsyncReaderWriter> {
  using GrpcCall::GrpcCall;

  void Explain(const ReadDone& done) override {
    stream->Finish(&status, Then([this, done](bool /*ok*/) {
      const auto code = static_cast<absl::StatusCode>(status.error_code());
      done(status.ok() ? Unavailable("it has ended the call")
                       : absl::Status(code, status.error_message()));
    }));
  }

  grpc::Status status;
};

struct WorkerCall final
    : GrpcCall<grpc::GenericServerContext, grpc::GenericServerAsyncReaderWriter> {
  using GrpcCall::GrpcCall;

  void Explain(const ReadDone& done) override { done(Unavailable("the application has gone")); }
  void Close(const absl::Status& cause) override {
    if (written) return context.TryCancel();
    stream->Finish({static_cast<grpc::StatusCode>(cause.code()), std::string(cause.message())},
                   Then([](bool /*ok*/) {}));
  }

  // Its owner may start another operation before it hears that the server has stopped.
  const std::shared_ptr<void> hold = poller.Hold();
};

class Server final : public WorkerServer {
 public:
  ~Server() override {
    listener_.reset();
    opener_->Stop();
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
    if (poller_ != nullptr) std::exchange(poller_, nullptr)->Stop(absl::InfiniteDuration());
  }

  absl::Status Start(const WorkerOptions& options, Host host) {
    host_ = std::move(host);
    CHORUS_ASSIGN_OR_RETURN(credentials_, WorkerCredentials(options.tls));
    own_user_only_ = options.tls.certificate.empty() && !options.insecure;
    CHORUS_ASSIGN_OR_RETURN(own_, Address::Parse(options.listen));
    const std::map<std::string, int> settings = ChannelSettings(options.silence_limit);
    CHORUS_ASSIGN_OR_RETURN(listener_, Listener::Open(own_, own_user_only_,
                                                      settings.at(GRPC_ARG_KEEPALIVE_TIMEOUT_MS)));
    address_ = (own_ = listener_->address()).ToString();

    grpc::ServerBuilder builder;
    for (const auto& [name, value] : settings) builder.AddChannelArgument(name, value);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials_);
    builder.RegisterAsyncGenericService(&service_);
    poller_ = std::make_shared<Poller>(builder.AddCompletionQueue());
    if ((server_ = builder.BuildAndStart()) == nullptr) return Unavailable("gRPC cannot start");
    CHORUS_RETURN_IF_ERROR(poller_->Start());
    Accept(*poller_);
    return listener_->Start([this](int listening, int connected) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters own = {listening,
                                                                                     connected};
      acceptor_->HandleNewConnection(&own);
    });
  }

  const std::string& address() const override { return address_; }

 private:
  void Accept(Poller& poller) {
    const auto call = std::make_shared<WorkerCall>(poller);
    call->stream = std::make_unique<grpc::GenericServerAsyncReaderWriter>(&call->context);
    auto* const queue = static_cast<grpc::ServerCompletionQueue*>(poller.queue());
    service_.RequestCall(&call->context, call->stream.get(), queue, queue,
                         poller.Then([=, this](bool ok) {
                           if (!ok) return;
                           Accept(call->poller);
                           const absl::Status started = opener_->Submit([=, this] {
                             if (const absl::Status refusal = Admit(call); !refusal.ok())
                               call->Close(refusal);
                           });
                           if (!started.ok()) call->Close(Unavailable(started.message()));
                         }));
  }

  // Nothing is read from a call before this, so gRPC holds back what a stranger sends.
  absl::Status Admit(const std::shared_ptr<WorkerCall>& call) {
    if (own_user_only_) CHORUS_RETURN_IF_ERROR(CheckSameUser(call->context.peer(), own_));
    const auto& metadata = call->context.client_metadata();
    const auto bytes = metadata.find(kHelloKey);
    if (call->context.method() != kMethod || bytes == metadata.end())
      return FailedPrecondition("it serves ", kMethod, ", and not ", call->context.method());
    CHORUS_ASSIGN_OR_RETURN(const Hello hello,
                            Decode<Hello>({HostBuffer::Borrow(
                                const_cast<char*>(bytes->second.data()), bytes->second.size())}));
    return host_(hello, own_, call);
  }

  Host host_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  bool own_user_only_ = true;
  Address own_;
  std::string address_;
  const std::unique_ptr<TaskQueue> opener_ = MakeThreadQueue("opener");
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::shared_ptr<Poller> poller_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace

absl::StatusOr<Dialer> MakeDialer(const RuntimeOptions& options) {
  CHORUS_ASSIGN_OR_RETURN(auto credentials, ApplicationCredentials(options.tls));
  const auto thread = std::make_shared<Poller>(std::make_unique<grpc::CompletionQueue>());
  // gRPC cannot interrupt a write to a silent peer, which lasts until the silence limit.
  const std::shared_ptr<Poller> poller(thread.get(),
                                       [thread](Poller*) { thread->Stop(absl::Seconds(1)); });
  CHORUS_RETURN_IF_ERROR(poller->Start());
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : ChannelSettings(options.silence_limit))
    arguments.SetInt(name, value);
  const auto last_good = std::make_shared<std::atomic<decltype(credentials)>>(credentials);
  return [=, tls = options.tls](const std::string& address, const Hello& hello) {
    const auto call = std::make_shared<ApplicationCall>(*poller);
    const HostBuffer bytes = Encode(hello).back();
    call->context.AddMetadata(kHelloKey,
                              std::string(reinterpret_cast<char*>(bytes.data()), bytes.size()));
    if (auto present = ApplicationCredentials(tls); present.ok()) *last_good = *std::move(present);
    const auto channel = grpc::CreateCustomChannel("dns:///" + address, *last_good, arguments);
    call->stream = grpc::GenericStub(channel).PrepareCall(&call->context, kMethod, poller->queue());
    call->stream->StartCall(call->Then([](bool /*ok*/) {}));
    return call;
  };
}

absl::StatusOr<std::unique_ptr<WorkerServer>> Serve(const WorkerOptions& options, Host host) {
  auto server = std::make_unique<Server>();
  CHORUS_RETURN_IF_ERROR(server->Start(options, std::move(host)));
  return server;
}

}  // namespace chorus::cluster
