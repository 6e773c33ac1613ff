#pragma once

#include "chorus/actors/cluster/cluster.h"
#include "tests/cluster/collective_programs.h"
#include "tests/support/paths.h"
#include "tests/support/rig.h"

namespace chorus::testing {

/// `options` on the workers at `addresses`.
inline RuntimeOptions On(std::vector<std::string> addresses, RuntimeOptions options = {}) {
  options.workers = std::move(addresses);
  options.cluster = MakeCluster();
  return options;
}

/// Workers in this process, behind loopback ports.
struct Workers {
  explicit Workers(int count,
                   const WorkerOptions& options = {.compiler = MakeCollectiveCompiler()}) {
    for (int i = 0; i < count; ++i) {
      servers.push_back(Unwrap(WorkerServer::Start(options)));
      addresses.push_back(servers.back()->address());
    }
  }

  std::vector<std::unique_ptr<WorkerServer>> servers;
  std::vector<std::string> addresses;
};

inline Literal Floats(int64_t count, float value) {
  return Literal::Vector<float>(std::vector(count, value));
}

/// Checks that an all-reduce over all replicas works.
inline void RequireSumWorks(Rig& rig, std::optional<ProgramId> sum_of_four = std::nullopt) {
  const int replicas = rig.runtime().replica_count();
  const Handle ones = rig.Put(Floats(4, 1));
  const Handle sum = rig.Run(sum_of_four ? *sum_of_four : rig.Load("all-reduce 4 1"), {ones});
  for (int replica = 0; replica < replicas; ++replica)
    REQUIRE(rig.Get(sum, replica) == Floats(4, static_cast<float>(replicas)));
  rig.Must(Release{{ones, sum}});
}

/// Has all replicas all-reduce without end, and gives the result once they have begun.
inline Handle StartEndlessSum(Rig& rig, int64_t count = 100'000) {
  const Handle running =
      rig.Run(rig.Load(Cat("endless ", count, " 1")), {rig.Put(Floats(count, 0))});
  REQUIRE_OK(rig.Out(Dequeue()).Get());
  return running;
}

/// Checks that nothing has ended that sum before this cancels it.
inline void RequireStillRunning(Rig& rig, Handle running) {
  rig.Must(Cancel());
  REQUIRE_ERROR(rig.Call(Await{{running}}), kCancelled, "the request was cancelled");
}

/// Makes NAME.pem and NAME.key, signed by `authority`, or with the same name an authority.
inline TlsFiles Certify(const TemporaryFolder& folder, const std::string& name,
                        const std::string& authority) {
  const std::string command = Cat(
      "cd '", folder.path(), "' && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256",
      " -noenc -days 1 -subj /CN=", name, " -keyout ", name, ".key -out ", name, ".pem",
      name == authority ? "" : Cat(" -CA ", authority, ".pem -CAkey ", authority, ".key"),
      " 2>/dev/null");
  REQUIRE(std::system(command.c_str()) == 0);
  return {folder / (name + ".pem"), folder / (name + ".key"), folder / (authority + ".pem")};
}

/// Each replica's result of `program`, on `count` values that round differently in another order.
inline std::vector<Literal> Results(Client& client, int replicas, const std::string& program,
                                    int64_t count) {
  uint32_t state = count;
  std::vector<Literal> values(replicas);
  for (Literal& value : values) {
    value = Floats(count, 0);
    float* const elements = value.mutable_data<float>().data();
    for (int64_t i = 0; i < count; ++i) {
      state = state * 1664525 + 1013904223;
      elements[i] = static_cast<float>(state >> 8) / 7;
    }
  }
  const ProgramId id = Unwrap(client.Call(LoadProgram{program})).id;
  const Handles results = Unwrap(client.Call(Execute{id, {Unwrap(client.Call(Upload{values}))}}));
  for (int replica = 0; replica < std::ssize(values); ++replica)
    values[replica] = Unwrap(client.Call(Download{results.handles[0], replica}));
  return values;
}

/// Checks every collective, at each of `counts`, against host replicas in this process.
inline void RequireSameAsInProcess(Rig& rig, int groups, const std::vector<int64_t>& counts) {
  const int replicas = rig.runtime().replica_count();
  const auto local =
      Unwrap(Runtime::Start({.replicas = replicas, .compiler = MakeCollectiveCompiler()}));
  Client reference(*local);
  for (const char* name :
       {"all-reduce", "in-place", "reduce-scatter", "all-gather", "all-to-all", "permute"}) {
    for (const int64_t count : counts) {
      const std::string program = Cat(name, " ", count, " ", groups);
      CAPTURE(replicas, program);
      REQUIRE(Results(rig.client(), replicas, program, count) ==
              Results(reference, replicas, program, count));
    }
  }
}

}  // namespace chorus::testing
