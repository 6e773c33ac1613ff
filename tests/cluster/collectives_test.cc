#include "tests/cluster/support.h"

namespace chorus::testing {
namespace {

// Workers whose collectives go directly, or with TLS by way of the application.
struct EitherRoute {
  EitherRoute(int workers, int replicas)
      : tls(GENERATE(false, true) ? Certify(folder, "all", "all") : TlsFiles()),
        pool(workers, {.tls = tls, .compiler = MakeCollectiveCompiler()}),
        rig(On(pool.addresses, {.replicas = replicas, .tls = tls})) {}

  const TemporaryFolder folder;
  const TlsFiles tls;
  const Workers pool;
  Rig rig;
};

TEST_CASE("collectives between workers give the same bits as within a process", "[any platform]") {
  const auto [workers, replicas, groups] =
      GENERATE(table<int, int, int>({{2, 2, 1}, {2, 2, 2}, {2, 3, 1}, {3, 6, 2}, {1, 2, 1}}));
  CAPTURE(workers);
  EitherRoute remote(workers, replicas);
  // These are gathered whole, divided among the members, and too large for one bundle.
  RequireSameAsInProcess(remote.rig, groups,
                         {6, 20'202, remote.rig.on_host() && groups == 1 ? 1'200'006 : 12});
}

TEST_CASE("replicas that reach different collectives are told so") {
  EitherRoute remote(2, 2);
  Rig& rig = remote.rig;
  REQUIRE_ERROR(rig.Call(Await{{rig.Run(rig.Load("mismatch 8 1"), {rig.Put(Floats(8, 1))})}}),
                kFailedPrecondition, "have reached different collectives");
  RequireSumWorks(rig);
}

TEST_CASE("a collective that is cancelled at any point leaves the next one unharmed") {
  EitherRoute remote(2, 3);
  Rig& rig = remote.rig;
  const ProgramId endless = rig.Load("endless 1000000 1");
  const ProgramId sum = rig.Load("all-reduce 4 1");
  const Handle large = rig.Put(Floats(1'000'000, 0));
  const Handle ones = rig.Put(Floats(4, 1));
  for (int round = 0; round < 12; ++round) {
    const Ticket ticket = Ticket::New();
    const Handle before = rig.Run(sum, {ones});
    const Handle stopped =
        rig.Must(Execute{.program = endless, .arguments = {large}, .control = {.ticket = ticket}})
            .handles[0];
    const Handle after = rig.Run(sum, {ones});
    if (round % 2 == 1) REQUIRE_OK(rig.Out(Dequeue()).Get());
    rig.Must(Cancel{ticket});
    REQUIRE_ERROR(rig.Call(Await{{stopped}}), kCancelled, "cancelled");
    for (int replica = 0; replica < 3; ++replica) {
      CHECK(rig.Get(before, replica) == Floats(4, 3));
      CHECK(rig.Get(after, replica) == Floats(4, 3));
      REQUIRE_OK(rig.Out(Discard(), replica).Get());
    }
    rig.Must(Release{{before, stopped, after}});
  }
  rig.Must(Release{{large, ones}});
  rig.AwaitNothingInUse();
}

TEST_CASE("deadlines that pass while the workers connect leave the next collective unharmed") {
  const Workers pool(3);
  Rig rig(On(pool.addresses, {.replicas = 3}));
  const ProgramId endless = rig.Load("endless 1000 1");
  const Handle zeros = rig.Put(Floats(1000, 0));
  for (int round = 1; round <= 40; ++round) {
    const Control control = {.timeout = absl::Microseconds(150 * round)};
    REQUIRE_ERROR(rig.Call(Execute{.program = endless,
                                   .arguments = {zeros},
                                   .reply = ReplyWhen::kDone,
                                   .control = control}),
                  kDeadlineExceeded, "timeout");
    if (round % 10 == 0) RequireSumWorks(rig);
  }
}

TEST_CASE("kernels, errors and traces use the replicas' numbers over all workers") {
  const Kernel whoami = [](const KernelCall& call) {
    call.outputs[0].as<int32_t>()[0] = 100 * call.replica_count + call.replica;
    return call.config == Cat(call.replica) ? DataLoss("as asked") : absl::OkStatus();
  };
  const Workers pool(2, {.kernels = {{"whoami", whoami}}});
  Rig rig(On(pool.addresses, {.replicas = 5}));
  LoadKernel load = {.name = "whoami", .result = Shape::Of<int32_t>({})};
  rig.Must(StartTrace());
  const Handle numbers = rig.Run(rig.Must(load).id, {});
  for (int replica = 0; replica < 5; ++replica)
    CHECK(rig.Get(numbers, replica) == Literal::Scalar(500 + replica));
  CHECK(rig.Must(StopTrace()).ToJson().find("compute 4") != std::string::npos);
  CHECK(rig.Must(GetStatistics()).replicas[3].device == "host:0 at " + pool.addresses[1]);
  load.config = "3";
  REQUIRE_ERROR(rig.Call(Await{{rig.Run(rig.Must(load).id, {})}}), kDataLoss, "replica 3: ");
  REQUIRE_ERROR(rig.Call(Deconstruct{numbers}), kInvalidArgument,
                Cat("handle ", numbers.id, " is"));

  REQUIRE_ERROR(rig.Call(RegisterKernel{"late", whoami}), kUnimplemented, "WorkerOptions::kernels");
  REQUIRE_ERROR(rig.Call(Resolve{numbers}), kUnimplemented, "on workers");
  REQUIRE_ERROR(rig.Call(Register()), kUnimplemented, "on workers");
  REQUIRE_ERROR(rig.Call(AllocatePinned{8}), kUnimplemented, "on workers");
}

TEST_CASE("a launch on a failed value is accepted, whichever worker finds out first") {
  const Workers pool(3);
  Rig rig(On(pool.addresses, {.replicas = 3}));
  const Handle failed = rig.Run(rig.Load("mismatch 4 1"), {rig.Put(Floats(4, 1))});
  const ProgramId sum = rig.Load("all-reduce 4 1");
  for (int round = 0; round < 200; ++round)
    REQUIRE_ERROR(rig.Call(Await{{rig.Run(sum, {failed})}}), kFailedPrecondition, "different");
}

TEST_CASE("a large upload is overtaken by small requests, and can be cancelled on its way") {
  const Workers pool(1);
  Rig rig(On(pool.addresses));
  const Literal large = Unwrap(Literal::Uninitialized(Shape::Of<uint8_t>({int64_t{4} << 30})));
  const Ticket ticket = Ticket::New();
  const Future<Handle> upload = rig.client().Send(
      Upload{.values = {large}, .reply = ReplyWhen::kDone, .control = {.ticket = ticket}});
  CHECK(rig.Get(rig.Put(Floats(4, 1))) == Floats(4, 1));
  rig.Must(Cancel{ticket});
  REQUIRE_ERROR(upload.Get(), kCancelled, "cancelled");
  REQUIRE_ERROR(
      rig.In(Enqueue{.items = {large}, .control = {.timeout = absl::Milliseconds(1)}}).Get(),
      kDeadlineExceeded, "timeout");
  rig.AwaitStatistics(
      [](const Statistics& now) { return now.replicas[0].device_memory.bytes_in_use < 1000; });
  for (const Shape& shape :
       {Shape::Of<uint8_t>({(8 << 20) + 1}), Shape(ElementType::kS4, {9 << 20}),
        Shape::Of<int32_t>({1100, 1000}).WithLayout({0, 1})}) {
    const Literal value = Pattern(shape);
    CHECK(Unwrap(rig.Get(rig.Put(value)).InLayoutOf(value.shape())) == value);
  }
}

}  // namespace
}  // namespace chorus::testing
