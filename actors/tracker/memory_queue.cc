#include "chorus/actors/tracker/memory_queue.h"

#include <algorithm>

namespace chorus {
namespace {

using HandleList = std::vector<Handle>;

template <class Request>
HandleList HandlesOf(const Request& request) {
  if constexpr (std::is_base_of_v<Execution, Request>) {
    HandleList handles = request.execute.arguments;
    std::erase(handles, Handle());
    return handles;
  } else if constexpr (requires { request.handles; }) {
    return request.handles;
  } else {
    HandleList handles;
    if constexpr (requires { request.handle; }) handles.push_back(request.handle);
    if constexpr (requires { request.tuple; }) handles.push_back(request.tuple);
    if constexpr (requires { request.source; }) handles.push_back(request.source);
    if constexpr (requires { request.from.handle; }) handles.push_back(request.from.handle);
    if constexpr (requires { request.to.handle; }) handles.push_back(request.to.handle);
    return handles;
  }
}

HandleList HandlesIn(const TrackedRequest& request) {
  return std::visit([](const auto& content) { return HandlesOf(content); }, request);
}

const Execute* ExecuteIn(const TrackedRequest& request) {
  return std::visit(
      [](const auto& content) -> const Execute* {
        if constexpr (requires { content.execute; }) return &content.execute;
        return nullptr;
      },
      request);
}

bool IsUnplaced(const TrackedRequest& request) {
  const Execute* execute = ExecuteIn(request);
  return execute != nullptr && execute->replicas.empty() && !execute->least_busy;
}

template <class List>
bool Overlap(const List& a, const List& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

bool MayShareReplica(const Execute* a, const Execute* b) {
  return a != nullptr && b != nullptr &&
         (a->replicas.empty() || b->replicas.empty() || Overlap(a->replicas, b->replicas));
}

}  // namespace

int64_t MemoryQueue::size() const {
  int64_t size = 0;
  for (const auto& [client, queue] : queues_) size += std::ssize(queue);
  return size;
}

int64_t MemoryQueue::CountOf(ClientId client) const {
  const auto queue = queues_.find(client);
  return queue != queues_.end() ? std::ssize(queue->second) : 0;
}

bool MemoryQueue::MustWait(ClientId client, const TrackedRequest& request) const {
  if (!unplaced_.empty() && IsUnplaced(request)) return true;
  const auto queue = queues_.find(client);
  if (queue == queues_.end()) return false;
  const HandleList handles = HandlesIn(request);
  return std::any_of(queue->second.rbegin(), queue->second.rend(), [&](const Entry& earlier) {
    return MayShareReplica(ExecuteIn(request), ExecuteIn(earlier.request)) ||
           Overlap(handles, HandlesIn(earlier.request));
  });
}

void MemoryQueue::Add(Entry entry) {
  if (IsUnplaced(entry.request)) unplaced_.insert(entry.caller.request);
  queues_[entry.caller.client].push_back(std::move(entry));
}

void MemoryQueue::Retry(absl::FunctionRef<bool(Entry&)> settle) {
  std::map<RequestId, ClientId> heads;
  for (const auto& [client, queue] : queues_) heads.emplace(queue.front().caller.request, client);
  while (!heads.empty()) {
    const auto [id, client] = *heads.begin();
    heads.erase(heads.begin());
    std::deque<Entry>& queue = queues_.at(client);
    const bool behind_another = unplaced_.contains(id) && *unplaced_.begin() != id;
    if (behind_another || !settle(queue.front())) continue;
    unplaced_.erase(id);
    queue.pop_front();
    if (queue.empty()) {
      queues_.erase(client);
    } else {
      heads.emplace(queue.front().caller.request, client);
    }
  }
}

std::vector<MemoryQueue::Entry> MemoryQueue::Take(const Selector& selector, bool owner_ended) {
  std::vector<Entry> taken;
  for (auto& [client, queue] : queues_) {
    std::erase_if(queue, [&](Entry& entry) {
      const bool stoppable = entry.caller.controlled || selector.kind == Selector::kAll ||
                             (owner_ended && !std::holds_alternative<Release>(entry.request) &&
                              !std::holds_alternative<Reassign>(entry.request));
      if (!stoppable || !selector.Matches(entry.caller)) return false;
      unplaced_.erase(entry.caller.request);
      taken.push_back(std::move(entry));
      return true;
    });
  }
  std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  return taken;
}

}  // namespace chorus
