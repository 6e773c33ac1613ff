#include "chorus/runtime/device/kernel_executable.h"

#include <absl/container/inlined_vector.h>

#include <exception>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

class KernelExecutable final : public Executable {
 public:
  KernelExecutable(Kernel kernel, ProgramSignature signature, std::string config, bool brief)
      : kernel_(std::move(kernel)),
        signature_(std::move(signature)),
        config_(std::move(config)),
        needs_{.brief = brief},
        inputs_(Shape::Tuple(signature_.parameters).Leaves()),
        outputs_(signature_.result.Leaves()) {}

  const ProgramSignature& signature() const override { return signature_; }
  const ExecutionNeeds& needs() const override { return needs_; }

  absl::Status ValidateAliases() const {
    std::vector<bool> input_taken(inputs_.size());
    std::vector<bool> output_taken(outputs_.size());
    for (const auto& [output, input] : signature_.aliases) {
      const auto refuse = [&, output = output, input = input](const std::string& reason) {
        return InvalidArgument("result leaf ", output, " cannot alias parameter leaf ", input, ": ",
                               reason);
      };
      if (input < 0 || input >= std::ssize(inputs_) || output < 0 ||
          output >= std::ssize(outputs_)) {
        return refuse(Cat("the kernel has ", outputs_.size(), " and ", inputs_.size(), " of them"));
      }
      if (input_taken[input] || output_taken[output])
        return refuse("one of them already has an alias");
      if (inputs_[input].device_bytes() != outputs_[output].device_bytes()) {
        return refuse(Cat(outputs_[output].ToString(), " and ", inputs_[input].ToString(),
                          " differ in size"));
      }
      input_taken[input] = output_taken[output] = true;
    }
    return absl::OkStatus();
  }

  absl::Status Run(const ExecutionContext& context) const override {
    absl::InlinedVector<KernelBuffer, 32> buffers;
    for (size_t i = 0; i < inputs_.size(); ++i)
      buffers.push_back({&inputs_[i], context.parameters[i]});
    for (size_t i = 0; i < outputs_.size(); ++i)
      buffers.push_back({&outputs_[i], context.results[i]});
    if (context.observer != nullptr) context.observer->Begin("kernel", signature_.name);
    absl::Status status = CallKernel(signature_.name, kernel_,
                                     {.inputs = std::span(buffers).first(inputs_.size()),
                                      .outputs = std::span(buffers).last(outputs_.size()),
                                      .config = config_,
                                      .replica = context.replica,
                                      .replica_count = context.replica_count,
                                      .stream = context.queue->native_handle(),
                                      .cancellation = context.cancellation});
    if (context.observer != nullptr) context.observer->End();
    return status;
  }

 private:
  const Kernel kernel_;
  const ProgramSignature signature_;
  const std::string config_;
  const ExecutionNeeds needs_;
  const std::vector<Shape> inputs_;
  const std::vector<Shape> outputs_;
};

}  // namespace

absl::Status CallKernel(std::string_view name, const Kernel& kernel, const KernelCall& call) {
  try {
    return WithContext(kernel(call), "kernel '", name, "'");
  } catch (const std::exception& error) {
    return Internal("kernel '", name, "' threw an exception: ", error.what());
  } catch (...) {
    return Internal("kernel '", name, "' threw an exception");
  }
}

absl::StatusOr<std::shared_ptr<const Executable>> MakeKernelExecutable(Kernel kernel,
                                                                       ProgramSignature signature,
                                                                       std::string config,
                                                                       bool brief) {
  CHORUS_RETURN_IF_ERROR(Shape::Tuple(signature.parameters).Validate());
  CHORUS_RETURN_IF_ERROR(signature.result.Validate());
  for (Shape& parameter : signature.parameters) parameter = parameter.WithoutLayout();
  signature.result = signature.result.WithoutLayout();
  auto executable = std::make_shared<KernelExecutable>(std::move(kernel), std::move(signature),
                                                       std::move(config), brief);
  CHORUS_RETURN_IF_ERROR(executable->ValidateAliases());
  return executable;
}

}  // namespace chorus
