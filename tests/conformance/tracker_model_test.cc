// Random tracker operations from many clients at once, each checked against a plain model.

#include <map>
#include <random>
#include <thread>

#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

constexpr int kReplicas = 2;

class ModelledClient {
 public:
  ModelledClient(Runtime& runtime, ProgramId fill, unsigned seed)
      : client_(runtime), fill_(fill), random_(seed) {}

  /// Empty, or the first difference from the model.
  std::string Run(int steps) {
    for (int step = 0; step < steps && complaint_.empty(); ++step) Step();
    return complaint_;
  }

 private:
  using Replicated = std::vector<Literal>;

  int Below(size_t bound) { return static_cast<int>(random_() % bound); }
  void Expect(bool holds, const char* what) {
    if (!holds && complaint_.empty()) complaint_ = what;
  }

  Shape RandomShape(int depth) {
    if (depth == 0 || Below(2) == 0) return Quad();
    std::vector<Shape> elements(Below(4));
    for (Shape& element : elements) element = RandomShape(depth - 1);
    return Shape::Tuple(elements);
  }

  Literal RandomValue(const Shape& shape) {
    std::vector<Literal> leaves(shape.leaf_count());
    for (Literal& leaf : leaves)
      leaf = Literal::Vector<int32_t>({Below(99), Below(99), Below(99), Below(99)});
    return Literal::FromLeaves(shape, leaves);
  }

  void Step() {
    const int choice = live_.empty() ? 0 : Below(8);
    if (choice == 0) {
      const Shape shape = RandomShape(2);
      const Replicated values = {RandomValue(shape), RandomValue(shape)};
      live_[client_.Call(Upload{values}).value_or(Handle()).id] = values;
      return;
    }
    const auto entry = std::next(live_.begin(), Below(live_.size()));
    const Handle handle = {entry->first};
    const Replicated values = entry->second;
    const bool tuple = values[0].shape().is_tuple();
    const int replica = Below(kReplicas);
    if (choice == 1) {
      Expect(client_.Call(Release{{handle}}).ok(), "a release failed");
      Bury(handle);
    } else if (choice == 2) {
      const absl::StatusOr<Handles> parts = client_.Call(Deconstruct{handle});
      Expect(parts.ok() == tuple, "deconstruction disagrees about a tuple");
      for (size_t i = 0; parts.ok() && i < parts->handles.size(); ++i) {
        live_[parts->handles[i].id] = {values[0].elements()[i], values[1].elements()[i]};
      }
    } else if (choice == 3 && !tuple) {
      const Handles results = client_.Call(Execute{fill_, {handle}}).value_or(Handles{{Handle()}});
      Bury(handle);
      constexpr int32_t kSevens = 0x07070707;
      live_[results.handles[0].id] =
          Replicated(kReplicas, Literal::Vector<int32_t>({kSevens, kSevens, kSevens, kSevens}));
    } else if (choice == 4 && !tuple) {
      entry->second[replica] = RandomValue(Quad());
      client_.Send(WriteBytes{{handle, replica}, entry->second[replica].buffer()});
    } else if (choice == 5) {
      const absl::StatusOr<Lease> lease = client_.Call(Resolve{handle});
      live_[client_.Call(Register{lease.value_or(Lease()).buffers}).value_or(Handle()).id] = values;
    } else if (choice == 6 && !dead_.empty()) {
      Expect(absl::IsInvalidArgument(client_.Call(Download{dead_[Below(dead_.size())]}).status()),
             "a dead handle is not InvalidArgument");
    } else {
      const absl::StatusOr<Literal> value = client_.Call(Download{handle, replica});
      Expect(value.ok() && *value == values[replica], "a download differs from the model");
    }
  }

  void Bury(Handle handle) {
    live_.erase(handle.id);
    dead_.push_back(handle);
  }

  Client client_;
  const ProgramId fill_;
  std::mt19937 random_;
  std::map<uint64_t, Replicated> live_;
  std::vector<Handle> dead_;
  std::string complaint_;
};

TEST_CASE("random tracker operations match a model, and leave no byte in use", "[local]") {
  Rig rig({.replicas = kReplicas});
  const ProgramId fill = rig.Load("fill");
  std::vector<std::string> complaints(12);
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < complaints.size(); ++seed) {
    threads.emplace_back(
        [&, seed] { complaints[seed] = ModelledClient(rig.runtime(), fill, seed).Run(300); });
  }
  threads.clear();
  CHECK(complaints == std::vector<std::string>(complaints.size()));
  rig.AwaitNothingInUse();
  CHECK(rig.Must(GetStatistics()).handles == 0);
}

}  // namespace
}  // namespace chorus::testing
