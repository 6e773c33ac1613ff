#include "chorus/actors/device/device_actor.h"

#include <caf/actor_system.hpp>

#include "chorus/actors/device/device.h"
#include "chorus/actors/support/runtime_actor.h"

namespace chorus {
namespace {

class DeviceActor final : public RuntimeActor {
 public:
  DeviceActor(caf::actor_config& config, DeviceConfig device)
      : RuntimeActor(config), device_(std::in_place, std::move(device), Waker(address())) {}

  const char* name() const override { return "chorus.device"; }

  caf::behavior make_behavior() override {
    set_exit_handler([this](caf::exit_msg& /*message*/) {
      dismissed_ = true;
      device_->Close();
    });
    return Handlers(this, detail::TypeList<ToDevice, Wakeup, FeedTransfer, Install, ReportTo>());
  }

  void on_exit() override {
    device_.reset();
    tracker_ = nullptr;
  }

  void On(ToDevice& message) { device_->Take(message.orders); }
  void On(Wakeup& /*message*/) {}
  void On(FeedTransfer& transfer) { device_->Take(std::move(transfer)); }
  void On(Install& install) { device_->Install(install.program.id, std::move(install.executable)); }
  void On(ReportTo& message) { tracker_ = std::move(message.tracker); }

 private:
  void AfterMessages() override {
    if (FromDevice news; device_->Advance(news.report)) Post(tracker_, std::move(news));
    if (dismissed_ && device_->idle()) quit();
  }

  std::optional<Device> device_;
  caf::actor tracker_;
  bool dismissed_ = false;
};

}  // namespace

caf::actor SpawnDevice(caf::actor_system& system, DeviceConfig config) {
  return system.spawn<DeviceActor>(std::move(config));
}

}  // namespace chorus
