// Requests that load and run programs.

#include "chorus/actors/cluster/coordinator.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

class CallbackReply final : public Reply {
 public:
  explicit CallbackReply(std::function<void(absl::StatusOr<ReplyValue>)> callback)
      : callback_(std::move(callback)) {}

  void Send(ReplyValue value) override { callback_(std::move(value)); }
  void Fail(const absl::Status& error) override { callback_(error); }

 private:
  const std::function<void(absl::StatusOr<ReplyValue>)> callback_;
};

// Whether a launch that only some workers accepted could have changed anything.
bool HasEffects(const Execute& execute, const ProgramSignature& signature) {
  return (!execute.keep_arguments && !signature.aliases.empty()) ||
         !signature.infeed_shapes.empty() || !signature.outfeed_shapes.empty();
}
bool HasEffects(const RunOverFeeds& /*run*/, const ProgramSignature& /*signature*/) { return true; }

}  // namespace

absl::Status Coordinator::Start(Task& task, LoadProgram& load) {
  return Load(task, std::move(load));
}

absl::Status Coordinator::Start(Task& task, LoadKernel& load) {
  CHORUS_RETURN_IF_ERROR(Shape::Tuple(load.parameters).Validate());
  CHORUS_RETURN_IF_ERROR(load.result.Validate());
  return Load(task, std::move(load));
}

absl::Status Coordinator::Start(Task& /*task*/, RegisterKernel& registration) {
  return Unimplemented("kernels cannot be sent to workers; put '", registration.name,
                       "' in each one's WorkerOptions::kernels");
}

absl::Status Coordinator::Load(Task& task, const ServiceRequest& source) {
  CHORUS_RETURN_IF_ERROR(CheckHealth(std::nullopt));
  task.conclude = [this, source](Task& done) -> absl::StatusOr<ReplyValue> {
    if (done.orphaned) return ClientEnded();
    Directory::Loaded loaded = {.source = source, .owner = done.caller.client};
    Program answer;
    for (const Task::Part& part : done.parts) {
      if (part.lost) return members_[part.worker].loss;
      const auto* const own = std::get_if<Program>(&part.answer);
      if (own == nullptr) return Internal("a worker sent no program");
      loaded.ids.push_back(own->id);
      answer.temp_bytes = std::max(answer.temp_bytes, own->temp_bytes);
    }
    answer.signature = loaded.signature = std::get<Program>(done.parts[0].answer).signature;
    answer.id = directory_.Add(std::move(loaded));
    return answer;
  };
  for (int worker = 0; worker < workers(); ++worker) dispatcher_.Send(task, worker, source);
  return absl::OkStatus();
}

void Coordinator::Reload(int worker, ProgramId id) {
  Member& member = members_[worker];
  const auto on_answer = [=, this, &member,
                          epoch = member.epoch](absl::StatusOr<ReplyValue> value) {
    if (member.epoch != epoch) return;
    const auto* const own = value.ok() ? std::get_if<Program>(&*value) : nullptr;
    if (own == nullptr) {
      return dispatcher_.link(worker).Close(
          Unavailable("it came back, but cannot load a program: ", value.status().message()));
    }
    if (const absl::StatusOr<Directory::Loaded*> program = directory_.Find(id); program.ok()) {
      (*program)->ids[worker] = own->id;
    } else {
      dispatcher_.Post(worker, Unload{own->id});
    }
    if (--member.programs_missing == 0) member.health = absl::OkStatus();
  };
  Directory::Loaded& program = **directory_.Find(id);
  program.ids[worker] = {};
  dispatcher_.StartNow(
      {.reply = std::make_unique<CallbackReply>(on_answer), .start = [&](Task& task) {
         dispatcher_.Send(task, worker, program.source);
         return absl::OkStatus();
       }});
}

absl::Status Coordinator::Start(Task& /*task*/, Unload& unload) {
  CHORUS_ASSIGN_OR_RETURN(const Directory::Loaded* program, directory_.Find(unload.program));
  for (int worker = 0; worker < workers(); ++worker)
    dispatcher_.Post(worker, Unload{program->ids[worker]});
  directory_.Remove(unload.program);
  return absl::OkStatus();
}

absl::Status Coordinator::Start(Task& task, Execute& execute) { return Launch(task, execute); }

absl::Status Coordinator::Start(Task& task, RunOverFeeds& run) { return Launch(task, run); }

// A launch with effects is first rehearsed on every worker. Nothing else is sent to them meanwhile,
// so they all accept it afterwards.
template <class Message>
absl::Status Coordinator::Launch(Task& task, Message& launch) {
  CHORUS_ASSIGN_OR_RETURN(const Directory::Loaded* program, directory_.Find(launch.program));
  const ProgramSignature& signature = program->signature;
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const absl::StatusOr<const Directory::Value*> value = Find(launch.arguments[i], std::nullopt);
    if (!value.ok()) return WithContext(value.status(), "argument ", i, " of ", signature.name);
    if ((*value)->replica && replicas_ > 1) {
      return InvalidArgument("argument ", i, " of ", signature.name, " is on replica ",
                             *(*value)->replica, " alone, but a program runs on all");
    }
  }
  CHORUS_RETURN_IF_ERROR(CheckHealth(std::nullopt));
  const ReplyWhen when = std::exchange(launch.reply, ReplyWhen::kAccepted);
  const int64_t results = std::max<int64_t>(std::ssize(signature.result.elements()), 1);
  const Control control = std::exchange(launch.control, {});
  if (!HasEffects(launch, signature)) {
    AnswerWhen(task, when);
    MakesHandles(task, std::nullopt, launch.tag, epoch_);
    SendLaunch(task, std::move(launch), program->ids, results);
    return absl::OkStatus();
  }
  task.mode = CallMode::kRehearsal;
  task.holds_others = true;
  task.next_round = [=, this, ids = program->ids](Task& same) {
    for (const Handle handle : HandlesIn(same.earlier))
      directory_.Remove(handle, Directory::Fate::kDonated);
    AnswerWhen(same, when);
    same.committed = true;
    MakesHandles(same, std::nullopt, launch.tag, epoch_);
    SendLaunch(same, launch, ids, results);
    return absl::OkStatus();
  };
  launch.control.timeout = control.timeout;
  SendLaunch(task, std::move(launch), program->ids, 0);
  return absl::OkStatus();
}

template <class Message>
void Coordinator::SendLaunch(Task& task, Message launch, const std::vector<ProgramId>& ids,
                             int64_t results) {
  const uint64_t first = directory_.ReserveHandles(results);
  for (int worker = 0; worker < workers(); ++worker) {
    launch.program = ids[worker];
    dispatcher_.Send(task, worker, launch, first);
  }
}

}  // namespace chorus::cluster
