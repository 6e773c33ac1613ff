#include "chorus/actors/tracker/tracker_actor.h"

#include <caf/typed_event_based_actor.hpp>

#include "chorus/actors/tracker/tracker.h"

namespace chorus {
namespace {

class AllocationTracker final : public TrackerActor::base {
 public:
  AllocationTracker(caf::actor_config& config, std::shared_ptr<Fleet> fleet,
                    std::vector<DeviceActor> devices)
      : TrackerActor::base(config), fleet_(std::move(fleet)), devices_(std::move(devices)) {
    tracker_.emplace(*fleet_,
                     Tracker::Hooks{.dispatch =
                                        [this](JobRef job) {
                                          const DeviceActor& device =
                                              devices_[job->replica / fleet_->numbering.stride];
                                          Post(device, RunJob{{}, std::move(job)});
                                        },
                                    .submit_later =
                                        [self = address()](Submission submission) {
                                          Post(self, Submit{{}, std::move(submission)});
                                        },
                                    .wake = Waker(address()),
                                    .now = [this] { return alarm_.now(); },
                                    .set_alarm = [this](TimePoint time) { alarm_.Set(time); }});
  }

  const char* name() const override { return "chorus.tracker"; }
  behavior_type make_behavior() override { return Handlers(this, TrackerProtocol()); }
  void on_exit() override {
    tracker_.reset();
    devices_.clear();
    fleet_.reset();
  }

  void On(Submit& message) { tracker_->Submit(std::move(message.submission)); }
  void On(Wakeup& /*message*/) {
    alarm_.Rang();
    tracker_->Resume();
  }
  void On(DeviceReplaced& message) {
    devices_[message.replica] = message.successor;
    tracker_->LoseDevice(message.replica, message.cause);
  }

 private:
  std::shared_ptr<Fleet> fleet_;
  std::vector<DeviceActor> devices_;
  Alarm alarm_{*this};
  std::optional<Tracker> tracker_;
};

}  // namespace

TrackerActor SpawnTracker(caf::actor_system& system, std::shared_ptr<Fleet> fleet,
                          std::vector<DeviceActor> devices) {
  return system.spawn<AllocationTracker>(std::move(fleet), std::move(devices));
}

}  // namespace chorus
