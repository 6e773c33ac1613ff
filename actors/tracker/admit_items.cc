// Executions that take and give items: an Invoke, and the steps of a stage.

#include <algorithm>
#include <deque>

#include "chorus/actors/tracker/execution_draft.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/literals.h"

namespace chorus {
namespace {

// A draft, with the values that its fed arguments point to.
struct ItemDraft : ExecutionDraft {
  std::deque<ReplicatedValue> parts;
};

Shape FedShape(const ItemExecution& execution) {
  std::vector<Shape> shapes;
  shapes.reserve(execution.fed.size());
  for (const int parameter : execution.fed)
    shapes.push_back(execution.program->signature.parameters[parameter]);
  return shapes.size() == 1 ? shapes[0] : Shape::Tuple(std::move(shapes));
}

absl::Status CheckItem(const ItemExecution& execution, const Literal& item) {
  const ProgramSignature& signature = execution.program->signature;
  const size_t count = execution.fed.size();
  if (count > 1 && item.elements().size() != count) {
    return InvalidArgument(signature.name, " takes items of ", FedShape(execution).ToString(),
                           ", but got ", item.shape().ToString());
  }
  for (size_t i = 0; i < count; ++i) {
    const int parameter = execution.fed[i];
    const absl::Status status =
        DeviceShapeFor(count == 1 ? item : item.elements()[i], signature.parameters[parameter])
            .status();
    if (!status.ok())
      return WithContext(status, "argument ", signature.DescribeParameter(parameter));
  }
  return absl::OkStatus();
}

absl::StatusOr<ReplicatedValue> ItemOn(Admission& admission, const ItemExecution& execution,
                                       const ReplicaList& replicas) {
  ReplicatedValue item = ReplicatedValue::Blank(FedShape(execution), replicas);
  if (const auto* literal = std::get_if<Literal>(&execution.item)) {
    CHORUS_RETURN_IF_ERROR(CheckItem(execution, *literal));
    for (const int replica : replicas) {
      Part& part = admission.AddTransfer(replica, command::Upload{item.shape});
      part.command->payload = std::make_shared<command::Payload>(command::Payload{*literal});
      CHORUS_RETURN_IF_ERROR(
          admission.ReserveOutputs(part, item, item.shape.Leaves(), std::nullopt));
    }
    return item;
  }
  for (const int replica : replicas) {
    CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * given,
                            admission.Find(std::get<Handle>(execution.item), replica));
    if (!given->shape.Compatible(item.shape)) {
      return InvalidArgument(execution.program->signature.name, " takes items of ",
                             item.shape.ToString(), ", but got ", given->shape.ToString());
    }
    std::ranges::copy(given->On(replica), item.On(replica).begin());
  }
  return item;
}

absl::Status DraftWithItem(Admission& admission, const ItemExecution& execution, ItemDraft& draft) {
  CHORUS_RETURN_IF_ERROR(PlaceExecution(admission, execution, execution.fed, draft));
  if (!execution.fed.empty()) {
    CHORUS_ASSIGN_OR_RETURN(ReplicatedValue item, ItemOn(admission, execution, draft.replicas));
    int64_t first_leaf = 0;
    for (const int parameter : execution.fed) {
      const Shape& shape = execution.program->signature.parameters[parameter];
      draft.parts.push_back(
          item.Slice(shape, std::exchange(first_leaf, first_leaf + shape.leaf_count())));
      draft.arguments[parameter] = {.value = &draft.parts.back(), .donation = Donation::kDonate};
    }
  }
  return DraftLaunches(admission, execution, draft);
}

// The emitted results as one tuple.
ReplicatedValue Emitted(const ItemExecution& execution, const ExecutionDraft& draft) {
  std::vector<Shape> shapes;
  shapes.reserve(execution.emitted.size());
  for (const int result : execution.emitted) shapes.push_back(*draft.outputs[result].shape);
  ReplicatedValue value = ReplicatedValue::Blank(Shape::Tuple(std::move(shapes)), draft.replicas);
  for (size_t rank = 0; rank < draft.replicas.size(); ++rank) {
    auto leaf = value.On(draft.replicas[rank]).begin();
    for (const int result : execution.emitted)
      leaf = std::ranges::copy(draft.LeavesOf(draft.outputs[result], rank), leaf).out;
  }
  return value;
}

template <class Visit>
void ForEachKeptOutput(const ItemExecution& execution, const ExecutionDraft& draft, Visit visit) {
  for (int i = 0; i < std::ssize(draft.outputs); ++i) {
    if (std::ranges::count(execution.emitted, i) == 0) visit(draft.outputs[i]);
  }
}

}  // namespace

absl::Status Admit(Admission& admission, Invocation& invocation) {
  const Execute& execute = invocation.execute;
  ItemDraft draft;
  CHORUS_RETURN_IF_ERROR(DraftWithItem(admission, invocation, draft));
  if (!invocation.emitted.empty()) {
    ReplicatedValue fetched = Emitted(invocation, draft);
    Part& part = admission.AddTransfer(draft.replicas[0], command::Download{fetched.shape});
    for (const AllocationRef& leaf : fetched.On(part.replica)) part.Reads(leaf);
  }
  CHORUS_RETURN_IF_ERROR(admission.Commit());

  Results answer = {.replicas = ReplicasToReport(execute, draft)};
  ForEachKeptOutput(invocation, draft, [&](const ExecutionDraft::Output& output) {
    answer.handles.push_back(draft.Register(admission, output, execute.tag));
  });
  draft.ConsumeDonations(admission.handles());
  const bool waits =
      !invocation.emitted.empty() || Borrows(std::exchange(std::get<Literal>(invocation.item), {}));
  admission.Answer(std::move(answer), waits ? ReplyWhen::kDone : execute.reply);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, StageStep& step) {
  ItemDraft draft;
  CHORUS_RETURN_IF_ERROR(DraftWithItem(admission, step, draft));
  CHORUS_RETURN_IF_ERROR(admission.Commit());

  auto carried = step.carried.begin();
  ForEachKeptOutput(step, draft, [&](const ExecutionDraft::Output& output) {
    admission.handles().Assign(*carried++, draft.ValueOf(output));
  });
  if (step.emitted.empty()) return absl::OkStatus();
  ReplicatedValue item = Emitted(step, draft);
  if (step.emitted.size() == 1) item.shape = Shape(item.shape.elements()[0]);
  const Handle handle = admission.Add(std::move(item), step.execute.tag);
  admission.handles().SetOwner(handle, kNoClient);
  admission.Answer(handle, ReplyWhen::kDone);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, StageStart& start) {
  ExecutionDraft draft;
  CHORUS_RETURN_IF_ERROR(PlaceExecution(admission, start, {}, draft));
  std::vector<ReplicatedValue> values;
  for (const PassedArgument& argument : draft.arguments) {
    if (argument.donation == Donation::kUpdate)
      return InvalidArgument("a run over opened feeds cannot update an argument in place");
    values.push_back(ReplicatedValue::Blank(argument.value->shape, draft.replicas));
  }
  for (const int replica : draft.replicas) {
    Part& part = admission.AddPart(replica, command::Wait());
    for (size_t i = 0; i < values.size(); ++i) {
      CHORUS_RETURN_IF_ERROR(
          admission.ShareAll(part, draft.arguments[i].value->On(replica), values[i].On(replica)));
    }
  }
  CHORUS_RETURN_IF_ERROR(admission.Commit());

  Handles answer = {.replicas = {draft.replicas.begin(), draft.replicas.end()}};
  for (ReplicatedValue& value : values)
    answer.handles.push_back(
        admission.handles().Add(std::move(value), start.stage, start.execute.tag));
  draft.ConsumeDonations(admission.handles());
  admission.ledger().stages.emplace(start.stage, draft.replicas);
  admission.Answer(std::move(answer), ReplyWhen::kAccepted);
  return absl::OkStatus();
}

}  // namespace chorus
