#include "chorus/actors/device/task.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/literals.h"

namespace chorus {
namespace {

// Where each operation runs.
struct Route {
  const char* name;
  std::optional<StreamKind> stream;
};

struct Router {
  using enum StreamKind;
  static constexpr Route kOnlyWaits = {"copy", std::nullopt};

  Route operator()(const command::Launch&) const { return {"execution", kCompute}; }
  Route operator()(const command::Upload&) const { return {"upload", kUpload}; }
  Route operator()(const command::Zero&) const { return {"allocation", kUpload}; }
  Route operator()(const command::Write&) const { return {"write", kUpload}; }
  Route operator()(const command::Copy&) const { return {"copy", kUpload}; }
  Route operator()(const command::Advise&) const { return {"advice", kUpload}; }
  Route operator()(const command::Download&) const { return {"download", kDownload}; }
  Route operator()(const command::ReadShape&) const { return {"shape read", kDownload}; }
  Route operator()(const command::Read& read) const {
    return read.lend ? kOnlyWaits : Route{"read", kDownload};
  }
  Route operator()(const command::Adopt& adopt) const {
    return adopt.await_ready.value ? Route{"import", kUpload} : kOnlyWaits;
  }
  Route operator()(const auto& /*operation*/) const { return kOnlyWaits; }
};

Route RouteOf(const command::Command& command) {
  Route route = std::visit(Router(), command.operation);
  // What would only wait needs a stream after all if it first makes a buffer.
  if (!route.stream && !command.creates.empty()) route.stream = StreamKind::kUpload;
  return route;
}

int64_t TotalBytes(const BufferList& buffers) {
  int64_t bytes = 0;
  for (const BufferRef& buffer : buffers) bytes += buffer->size();
  return bytes;
}

// How many bytes a transfer moves, or nothing if it may take long however few they are.
std::optional<int64_t> BytesMoved(const BoundCommand& bound) {
  const command::Operation& operation = bound.command.operation;
  if (std::holds_alternative<command::Adopt>(operation)) return std::nullopt;
  if (std::holds_alternative<command::Advise>(operation) ||
      std::holds_alternative<command::ReadShape>(operation)) {
    return 0;
  }
  if (const auto* copy = std::get_if<command::Copy>(&operation)) return copy->size;
  if (const auto* read = std::get_if<command::Read>(&operation); read != nullptr && read->size)
    return read->size;
  const command::Payload* payload = bound.command.payload.get();
  if (payload != nullptr && payload->bytes.size() == 1) return payload->bytes[0].size();
  return TotalBytes(bound.inputs) + TotalBytes(bound.outputs);
}

}  // namespace

Task::Task(command::CommandPtr taken, const DeviceConfig& config, DeviceResources& device)
    : ScheduledJob(RouteOf(*taken).name),
      bound(std::in_place, std::move(taken)),
      config_(config),
      device_(device) {
  const command::Command& command = bound->command;
  request = command.request;
  client = command.client;
  priority = command.priority;
  stream = RouteOf(command).stream;
  if (const auto* launch = std::get_if<command::Launch>(&command.operation)) {
    ordered = launch->order != 0;
    gated = launch->gated;
  }
  held =
      command.payload == nullptr && (std::holds_alternative<command::Upload>(command.operation) ||
                                     std::holds_alternative<command::Write>(command.operation));
}

void Task::Classify() {
  std::optional<int64_t> bytes;
  if (stream != StreamKind::kCompute) {
    bytes = BytesMoved(*bound);
  } else if (bound->executable != nullptr && bound->executable->needs().brief) {
    bytes = 0;
  }
  for (size_t i = 0; bytes && i < bound->copies.size(); ++i)
    *bytes += bound->copies[i].second->size();
  brief = bytes && *bytes <= kBriefBytes;
  on_feeds = bound->uses_feeds();
  may_yield =
      on_feeds &&
      std::get<command::Launch>(bound->command.operation).MayYield(bound->executable->needs());
}

void Task::TellFeeds(const FeedNews& news) const {
  const ExecutionNeeds& needs = bound->executable->needs();
  if (needs.infeed) config_.feeds->TellInfeed(news);
  if (needs.outfeed) config_.feeds->outfeed.news.Push(news);
}

bool Task::HasCopyToMake() const { return std::ranges::any_of(bound->outputs, &Buffer::shared); }

void Task::WakeToYield() { Wake(&config_.feeds->infeed.ring); }

absl::Status Task::Issue(CommandQueue& queue) {
  // A registration writes nothing, and the application holds its outputs' addresses.
  if (!std::holds_alternative<command::Adopt>(bound->command.operation)) {
    for (const BufferRef& output : bound->outputs) CHORUS_RETURN_IF_ERROR(output->Unshare());
  }
  if (const auto* launch = std::get_if<command::Launch>(&bound->command.operation))
    return Launch(queue, *launch);
  CHORUS_RETURN_IF_ERROR(IssueCopies(bound->copies, queue));
  return IssueTransfer(*bound, device_.transferer(*stream), {queue, cancellation});
}

void Task::AfterIssue(const absl::Status& status) {
  if (bound->uses_feeds()) TellFeeds(RunEnded{request, status, infeed_stream_, items_given_});
}

absl::Status IssueCopies(const BoundCommand::Copies& copies, CommandQueue& queue) {
  for (const auto& [from, to] : copies) {
    CHORUS_RETURN_IF_ERROR(to->Materialize());
    CHORUS_RETURN_IF_ERROR(to->Unshare());
    CHORUS_RETURN_IF_ERROR(queue.Copy(from->memory(), to->memory()));
  }
  return absl::OkStatus();
}

}  // namespace chorus
