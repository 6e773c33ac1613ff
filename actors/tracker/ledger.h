#pragma once

#include <deque>
#include <map>
#include <vector>

#include "chorus/actors/options.h"
#include "chorus/actors/tracker/handle_table.h"
#include "chorus/actors/tracker/lease_table.h"
#include "chorus/actors/tracker/submission.h"
#include "chorus/runtime/device/tracer.h"

namespace chorus {

/// The allocation tracker's lasting state, apart from its requests.
struct Ledger {
  Ledger(const RuntimeOptions& options, const std::vector<ReplicaInfo>& replicas,
         uint64_t first_handle, std::function<void()> wake)
      : default_memory(options.memory), handles(first_handle), leases(std::move(wake)) {
    for (const ReplicaInfo& info : replicas) {
      all_replicas.push_back(static_cast<int>(accounts.size()));
      accounts.emplace_back(all_replicas.back(), info, unsent);
    }
  }

  const MemoryKind default_memory;
  ReplicaList all_replicas;
  /// The accounts that have orders for their devices.
  std::vector<Account*> unsent;
  /// By replica.
  std::deque<Account> accounts;
  HandleTable handles;
  LeaseTable leases;

  /// Where each stage of a pipeline runs, by its client.
  std::map<ClientId, ReplicaList> stages;
  /// For the tracker's own probes and transfers.
  RequestId next_request = kFirstTrackerRequest;
  /// Of the executions that keep one order.
  uint64_t last_order = 0;
  /// For the spans of requests. The devices have their own.
  Tracer tracer;
  int64_t max_spans = 0;
};

}  // namespace chorus
