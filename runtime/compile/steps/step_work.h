#pragma once

#include "chorus/runtime/device/step_observer.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// What a profile says of the step that runs `instruction`.
StepWork DescribeWork(const hlo::Instruction& instruction);

}  // namespace chorus::compile
