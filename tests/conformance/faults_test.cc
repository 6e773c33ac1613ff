#include <thread>

#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

TEST_CASE("a bad execution is refused with what is wrong") {
  Rig rig;
  const ProgramId copy = rig.Load("copy");
  REQUIRE_ERROR(rig.Call(Execute{copy}), kInvalidArgument, "copy takes 1 arguments, but got 0");
  REQUIRE_ERROR(rig.Call(Execute{copy, {rig.Put(Block(3))}}), kInvalidArgument,
                "parameter 0 of copy is s32[4], but the argument is u8[3]");
  REQUIRE_ERROR(rig.Call(Execute{}), kNotFound, "program 0");
  REQUIRE_ERROR(rig.Call(LoadProgram{"nonsense"}), kInvalidArgument, "nonsense");
  REQUIRE_ERROR(rig.Call(LoadKernel{"absent"}), kNotFound, "absent");
  REQUIRE_ERROR(rig.Call(LoadKernel{.name = "identity",
                                    .parameters = {Quad()},
                                    .result = Block(3).shape(),
                                    .aliases = {{0, 0}}}),
                kInvalidArgument, "differ in size");
  rig.Must(Unload{copy});
  REQUIRE_ERROR(rig.Call(Execute{copy}), kInvalidArgument, "unloaded");
}

TEST_CASE(
    "cancellation and deadlines stop running, queued and dependent work, and free its memory") {
  Rig rig({.replicas = 2});
  const bool by_deadline = GENERATE(false, true);
  const Ticket ticket = Ticket::New();
  const ProgramId copy = rig.Load("copy");
  const Control control = {by_deadline ? absl::Milliseconds(5) : absl::InfiniteDuration(), ticket};
  const Handle endless = rig.Must(Execute{.program = rig.Load("endless"),
                                          .arguments = {rig.Put(Repeat(1))},
                                          .control = control})
                             .handles[0];
  const Handle dependent = rig.Run(copy, {endless});
  const Future<Literal> download = rig.client().Send(Download{dependent, 1});
  if (!by_deadline) rig.Must(Cancel{ticket});
  const absl::StatusCode code =
      by_deadline ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kCancelled;
  CHECK(download.Get().status().code() == code);
  CHECK(rig.Call(Await{{endless}}).status().code() == code);
  rig.Must(Release{{endless, dependent}});
  rig.AwaitNothingInUse();
  CHECK(rig.Get(rig.Run(copy, {rig.Put(Repeat(2))}), 1) == Repeat(2));
}

TEST_CASE("a request that is stuck behind other work still meets its deadline") {
  Rig rig;
  const Handle held = rig.Run(rig.LoadGated(Quad()), {rig.Put(Repeat(1))});
  const Control soon = {absl::Milliseconds(2)};
  REQUIRE_ERROR(rig.Call(Execute{.program = rig.Load("copy"),
                                 .arguments = {held},
                                 .reply = ReplyWhen::kDone,
                                 .control = soon}),
                kDeadlineExceeded, "timeout");
  REQUIRE_ERROR(rig.Call(Download{.handle = held, .control = soon}), kDeadlineExceeded, "timeout");
  REQUIRE_ERROR(rig.Call(Await{{held}, soon}), kDeadlineExceeded, "timeout");
  REQUIRE_ERROR(rig.Out(Dequeue{.control = soon}).Get(), kDeadlineExceeded, "outfeed of replica 0");
  REQUIRE_ERROR(rig.Call(Await{{held}, {absl::ZeroDuration()}}), kDeadlineExceeded, "timeout");
  CHECK(rig.Must(GetStatistics()).handles == 1);
  CHECK(rig.Memory().bytes_in_use == 16);
  rig.gate().Open();
  CHECK(rig.Get(held) == Repeat(1));
}

TEST_CASE("a cancel without a ticket stops the sender's requests alone") {
  Rig rig;
  const Handle held = rig.Run(rig.LoadGated(Quad()), {rig.Put(Repeat(1))});
  Client other(rig.runtime());
  const Future<Literal> download = other.Send(Download{held});
  const Future<Items> dequeue = other.SendToOutfeed(0, Dequeue());
  REQUIRE_OK(other.Call(Cancel()));
  REQUIRE_ERROR(download.Get(), kCancelled, "cancelled");
  REQUIRE_ERROR(dequeue.Get(), kCancelled, "cancelled");
  rig.gate().Open();
  CHECK(rig.Get(held) == Repeat(1));
}

TEST_CASE("a replica that fails, leaves or is late does not leave its peers waiting") {
  Rig rig({.replicas = 3});
  const Handle value = rig.Must(Upload{{Repeat(1), Repeat(2), Repeat(3)}});
  const auto run = [&](const char* program, Control control = {}) {
    return rig.Call(Execute{.program = rig.Load(program),
                            .arguments = {value},
                            .reply = ReplyWhen::kDone,
                            .control = control});
  };
  REQUIRE_ERROR(run("sum-fails"), kDataLoss, "replica 1: a scripted fault");
  REQUIRE_ERROR(run("sum-skips"), kFailedPrecondition, "replica 1 finished without joining");

  const Handle late = rig.Run(rig.Load("sum-late"), {value});
  absl::Status timed_out;
  do {
    timed_out = rig.Call(Await{{late}, {absl::Milliseconds(1)}}).status();
  } while (absl::IsDeadlineExceeded(timed_out) &&
           !Mismatch(timed_out, absl::StatusCode::kDeadlineExceeded, "is waiting for replica 1")
                .empty());
  REQUIRE_ERROR(timed_out, kDeadlineExceeded, "all-reduce is waiting for replica 1");
  rig.Must(Cancel());
  CHECK(rig.Get(Unwrap(run("sum")).handles[0], 2) == Repeat(6));
}

TEST_CASE("many clients' collectives, on more replicas than cores, do not deadlock") {
  constexpr int kReplicas = 8;
  Rig rig({.replicas = kReplicas});
  const ProgramId sum = rig.Load("sum");
  std::atomic<int> right = 0;
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int id = 0; id < 6; ++id) {
    threads.emplace_back([&, id] {
      Client client(rig.runtime());
      for (int round = 0; round < 5; ++round) {
        const Handle value = client.Call(Upload{{Repeat(id + round)}}).value_or(Handle());
        const Handles results = client.Call(Execute{sum, {value}}).value_or(Handles{{Handle()}});
        right += client.Call(Download{results.handles[0], id}).value_or(Literal()) ==
                         Repeat(kReplicas * (id + round))
                     ? 1
                     : 0;
      }
    });
  }
  threads.clear();
  CHECK(right == 30);
  rig.AwaitNothingInUse();
}

TEST_CASE("a kernel that throws fails only its own execution", "[local]") {
  Rig rig({.replicas = 2});
  rig.Must(RegisterKernel{"throws", [](const KernelCall& call) -> absl::Status {
                            throw std::runtime_error(std::string(call.config));
                          }});
  REQUIRE_ERROR(
      rig.Call(RegisterKernel{"throws", [](const KernelCall&) { return absl::OkStatus(); }}),
      kAlreadyExists, "throws");
  const Program throws = rig.Must(LoadKernel{
      .name = "throws", .result = Quad(), .config = "oops", .brief = GENERATE(false, true)});
  const Handle failed = rig.Run(throws.id, {});
  const Handle fine = rig.Run(rig.Load("copy"), {rig.Put(Repeat(1))});
  REQUIRE_ERROR(rig.Call(Download{failed}), kInternal, "kernel 'throws' threw an exception: oops");
  CHECK(rig.Get(fine) == Repeat(1));
}

TEST_CASE("a device that is reset reports its loss, and the others go on") {
  Rig rig({.replicas = 2});
  const Handle old = rig.Put(Repeat(1));
  const ProgramId sum = rig.Load("sum");
  const Handle running = rig.Run(rig.LoadGated(Quad()), {rig.Put(Repeat(2))});
  const Future<Literal> parked = rig.client().Send(Download{running, 1});
  const Future<Items> reader = rig.Out(Dequeue(), 1);
  REQUIRE_OK(rig.Out(Discard(), 1).Get());  // Answered once the reader is waiting.
  rig.gate().AwaitArrivals(2);
  rig.Must(ResetDevice{1});
  REQUIRE_ERROR(parked.Get(), kUnavailable, "device of replica 1");
  REQUIRE_ERROR(reader.Get(), kUnavailable, "device of replica 1");
  REQUIRE_ERROR(rig.Call(Download{old, 1}), kUnavailable, "was lost");
  REQUIRE_ERROR(rig.Call(Execute{sum, {old}}), kUnavailable, "was lost");
  CHECK(rig.Get(old, 0) == Repeat(1));
  CHECK(rig.Get(rig.Run(sum, {rig.Put(Repeat(3))}), 1) == Repeat(6));
  CHECK(rig.Must(GetStatistics()).replicas[1].restarts == 1);
  REQUIRE_ERROR(rig.Call(ResetDevice{2}), kInvalidArgument, "no replica 2");
}

TEST_CASE("a reader that is between two requests when its stream is lost hears of the loss") {
  Rig rig;
  const Future<Handles> run = rig.StartEcho(Quad());
  REQUIRE_OK(rig.In(Enqueue{{Repeat(1), Repeat(2)}}).Get());
  if (GENERATE(true, false)) {
    rig.In(Close());
    REQUIRE_OK(run.Get());
  }
  if (GENERATE(true, false)) REQUIRE_OK(rig.Out(Dequeue()).Get());
  rig.Must(ResetDevice{0});
  REQUIRE_ERROR(rig.Out(Dequeue()).Get(), kUnavailable, "was reset");
  rig.StartEcho(Quad());
  rig.In(Enqueue{{Repeat(3)}});
  CHECK(Unwrap(rig.Out(Dequeue()).Get()).items == std::vector{Repeat(3)});
}

TEST_CASE("a client that dies has its work cancelled and its feeds released") {
  Rig rig;
  auto visitor = std::make_unique<Client>(rig.runtime());
  const Future<Items> reader = visitor->SendToOutfeed(0, Dequeue());
  const Handle value = Unwrap(visitor->Call(Upload{{Repeat(1)}}));
  REQUIRE_OK(visitor->Call(Execute{rig.Load("endless"), {value}}));
  visitor.reset();
  CHECK(!reader.Get().ok());
  rig.AwaitNothingInUse();
  rig.In(Enqueue{{Repeat(2)}});
  rig.Run(rig.Load("relay"), {});
  CHECK(Unwrap(rig.Out(Dequeue()).Get()).items == std::vector{Repeat(2)});
}

TEST_CASE("out of memory says what holds it, and leaves donations intact") {
  Rig rig({.replicas = 2, .memory_limit = 1000});
  const Handle a = rig.Put(Repeat(1));
  rig.Must(Upload{.values = {Block(980)}, .replica = 1, .tag = "hog"});
  const absl::Status refusal = rig.Call(Execute{rig.Load("pair"), {a, a}}).status();
  for (const char* part : {"memory on replica 1", "needs at least 16 bytes", "996 in use",
                           "limit of 1000", "980 bytes in handle", "'hog', u8[980]"}) {
    REQUIRE_ERROR(refusal, kResourceExhausted, part);
  }
  CHECK(rig.Get(a, 1) == Repeat(1));
  CHECK(rig.Memory(0).bytes_in_use == 16);
}

TEST_CASE("a request that is short of memory waits for pending frees") {
  Rig rig({.memory_limit = 1000, .reclaim_timeout = absl::InfiniteDuration()});
  rig.Must(Release{{rig.Run(rig.LoadGated(Block(800).shape()), {rig.Put(Block(800))})}});
  REQUIRE_ERROR(rig.Call(Upload{.values = {Block(800)}, .control = {absl::Milliseconds(2)}}),
                kDeadlineExceeded, "timeout");
  const Future<Handle> waiting = rig.client().Send(Upload{{Block(800)}});
  rig.gate().Open();
  CHECK(rig.Get(Unwrap(waiting.Get())) == Block(800));
}

TEST_CASE("queued executions share their temporary memory") {
  Rig rig({.memory_limit = 2000, .reclaim_timeout = absl::ZeroDuration()});
  const ProgramId copy = rig.Load("copy");
  Handle value = rig.Run(rig.LoadGated(Quad()), {rig.Put(Repeat(1))});
  for (int i = 0; i < 10; ++i) value = rig.Run(copy, {value});
  CHECK(rig.Memory().bytes_in_use == 1024 + 11 * 16);
  rig.gate().Open();
  CHECK(rig.Get(value) == Repeat(1));
  rig.Must(Await{{value}});
  CHECK(rig.Memory().bytes_in_use == 11 * 16);
}

TEST_CASE("memory that endless or feed-bound work holds is not waited for") {
  const bool on_feed = GENERATE(false, true);
  Rig rig({.memory_limit = 20,
           .reclaim_timeout = on_feed ? absl::InfiniteDuration() : absl::Milliseconds(2)});
  rig.Must(Release{{on_feed ? rig.Run(rig.Load("relay"), {})
                            : rig.Run(rig.Load("endless"), {rig.Put(Repeat(1))})}});
  REQUIRE_ERROR(rig.Call(Upload{{Repeat(2)}}), kResourceExhausted, "16 in use");
}

TEST_CASE("a client is paced, and refused if it ignores that") {
  Rig rig({.pace_after_requests = 2, .max_unfinished_requests = 4});
  const ProgramId copy = rig.Load("copy");
  const Handle held = rig.Run(rig.LoadGated(Quad()),
                              {rig.Must(Upload{.values = {Repeat(1)}, .reply = ReplyWhen::kDone})});
  rig.Run(copy, {held});
  const std::vector paced = {rig.client().Send(Execute{copy, {held}}),
                             rig.client().Send(Execute{copy, {held}})};
  REQUIRE_ERROR(rig.Call(Execute{copy, {held}}), kResourceExhausted, "max_unfinished_requests");
  CHECK(!paced[0].ready());
  rig.gate().Open();
  CHECK(rig.Get(Unwrap(paced[1].Get()).handles[0]) == Repeat(1));
}

TEST_CASE("shutdown drains or cancels, and answers everything") {
  Rig rig;
  const bool drain = GENERATE(false, true);
  const Handle held = rig.Run(rig.LoadGated(Quad()), {rig.Put(Repeat(1))});
  const Future<Literal> download = rig.client().Send(Download{held});
  const Future<Handles> echo = rig.StartEcho(Quad());
  REQUIRE_OK(rig.In(Enqueue{{Repeat(2)}}).Get());
  const Future<Items> item = rig.Out(Dequeue());
  const Future<Done> shutdown =
      rig.client().Send(Shutdown{drain ? absl::InfiniteDuration() : absl::ZeroDuration()});
  REQUIRE_ERROR(rig.Call(Upload{{Repeat(3)}}), kUnavailable, "shut down");
  if (drain) rig.gate().Open();
  REQUIRE_OK(shutdown.Get());
  if (drain) {
    CHECK(Unwrap(download.Get()) == Repeat(1));
    CHECK(Unwrap(item.Get()).items == std::vector{Repeat(2)});
    REQUIRE_OK(echo.Get());
  } else {
    for (const absl::Status& status :
         {download.Get().status(), item.Get().status(), echo.Get().status()}) {
      REQUIRE_ERROR(status, kCancelled, "shutting down");
    }
  }
  REQUIRE_ERROR(rig.Call(GetStatistics()), kUnavailable, "shut down");
  REQUIRE_ERROR(rig.In(Close()).Get(), kUnavailable, "shut down");
}

}  // namespace
}  // namespace chorus::testing
