#include "chorus/actors/device/device_actor.h"

#include <caf/typed_event_based_actor.hpp>
#include <optional>

#include "chorus/actors/device/dispatcher.h"
#include "chorus/actors/support/fleet.h"

namespace chorus {
namespace {

class Device final : public DeviceActor::base {
 public:
  Device(caf::actor_config& config, std::shared_ptr<Fleet> fleet, int replica)
      : DeviceActor::base(config), fleet_(std::move(fleet)) {
    dispatcher_.emplace(*fleet_->replicas[replica], Waker(address()));
  }

  const char* name() const override { return "chorus.device"; }
  behavior_type make_behavior() override { return Handlers(this, DeviceProtocol()); }
  void on_exit() override {
    dispatcher_.reset();
    fleet_.reset();
  }

  void On(RunJob& message) { dispatcher_->Submit(std::move(message.job)); }
  void On(Wakeup& /*message*/) { dispatcher_->Resume(); }

 private:
  std::shared_ptr<Fleet> fleet_;
  std::optional<Dispatcher> dispatcher_;
};

}  // namespace

DeviceActor SpawnDevice(caf::actor_system& system, std::shared_ptr<Fleet> fleet, int replica) {
  return system.spawn<Device>(std::move(fleet), replica);
}

}  // namespace chorus
