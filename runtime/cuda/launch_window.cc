#include "chorus/runtime/cuda/launch_window.h"

#include <atomic>

#include "chorus/runtime/cuda/context.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::cuda {
namespace {

constexpr int kWindow = 1, kWait = -1;

// The number of live LaunchWindows, or minus that of live DeviceWaits. It changes its sign only by
// way of 0, and whoever brings it there wakes the waiters.
std::atomic<int> balance = 0;

bool Admits(int side) { return balance.load() * side >= 0; }

bool TryCount(int side) {
  int seen = balance.load();
  while (seen * side >= 0) {
    if (balance.compare_exchange_weak(seen, seen + side)) return true;
  }
  return false;
}

void Uncount(int side) {
  if (balance.fetch_sub(side) == side) Wake(&balance);
}

}  // namespace

LaunchWindow::LaunchWindow(const Cancellation& cancellation) {
  while (status_.ok() && !TryCount(kWindow)) {
    WaitUntil(&balance, cancellation, [] { return Admits(kWindow); });
    status_ = cancellation.status();
  }
}

LaunchWindow::~LaunchWindow() {
  if (status_.ok()) Uncount(kWindow);
}

DeviceWait::DeviceWait(const Context& context) {
  while (!TryCount(kWait)) {
    if (!context.health().ok()) return;
    WaitUntil(&balance, [&] { return Admits(kWait) || !context.health().ok(); });
  }
  counted_ = true;
}

DeviceWait::~DeviceWait() {
  if (counted_) Uncount(kWait);
}

void DeviceWait::NoteLoss() { Wake(&balance); }

}  // namespace chorus::cuda
