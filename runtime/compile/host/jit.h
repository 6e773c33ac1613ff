#pragma once

#include <absl/status/statusor.h>

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/compile/ir/builder.h"
#include "chorus/runtime/compile/kernel_cache.h"
#include "chorus/runtime/device/cancellation.h"

struct LLVMOrcOpaqueLLJIT;

namespace chorus::compile {

/// The generated functions of one program, which live as long as this does.
class Jit {
 public:
  /// Defines a function of the given name. It is called in Finish(), on any thread.
  using Generator = std::function<void(Builder&, const std::string& name)>;

  /// Where a function's address will be once Finish() has succeeded.
  class Function {
   public:
    template <class Signature>
    Signature* as() const {
      return reinterpret_cast<Signature*>(address_);
    }

   private:
    friend class Jit;
    Generator generator_;
    double size_ = 0;
    bool optimize_ = false;
    void* address_ = nullptr;
  };

  Jit(Processor processor, KernelCache cache);
  Jit(const Jit&) = delete;
  Jit& operator=(const Jit&) = delete;
  ~Jit();

  /// `size` is roughly the number of operations, for balancing threads. Generated code needs no
  /// optimiser unless it passes values through memory.
  const Function* Add(Generator generator, double size, bool optimize = false);
  /// Compiles all functions in parallel, or finds them in the cache, and links them. A cancellation
  /// waits only for the small batches that have begun.
  absl::Status Finish(const Cancellation& cancellation);

 private:
  absl::StatusOr<std::string> Compile(const std::vector<size_t>& batch) const;
  absl::Status Link(const std::vector<std::string>& objects, const Cancellation& cancellation);

  Processor processor_;
  KernelCache cache_;
  std::deque<Function> functions_;
  LLVMOrcOpaqueLLJIT* linker_ = nullptr;
};

}  // namespace chorus::compile
