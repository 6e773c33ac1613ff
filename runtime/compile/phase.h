#pragma once

#include "chorus/runtime/device/step_observer.h"

namespace chorus::compile {

/// Shows one phase of a load to an observer, which may be null, for this object's life.
class Phase {
 public:
  Phase(StepObserver* observer, std::string_view name) : observer_(observer) {
    if (observer_ != nullptr) observer_->Begin("load", name);
  }
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase() {
    if (observer_ != nullptr) observer_->End();
  }

 private:
  StepObserver* observer_;
};

}  // namespace chorus::compile
