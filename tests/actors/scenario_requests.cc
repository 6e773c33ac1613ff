// The requests that a scenario's clients send, and what the model expects of each.

#include <algorithm>
#include <cstring>

#include "chorus/runtime/core/status.h"
#include "tests/actors/scenario.h"
#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

constexpr int32_t kFilled = 0x07070707;

std::vector<int> Common(const std::vector<int>& a, const std::vector<int>& b) {
  std::vector<int> common;
  std::ranges::set_intersection(a, b, std::back_inserter(common));
  return common;
}

}  // namespace

void Scenario::Act(int who) {
  const int choice = Below(100);
  if (choice < 16) return MakeValue(who);
  if (choice < 34) return ExecuteOne(who);
  if (choice < 38) return InvokeOne(who);
  if (choice < 56) return ReadValue(who);
  if (choice < 62) return WriteValue(who);
  if (choice < 74) return Regroup(who);
  if (choice < 78) return simulator_.network() != nullptr ? ReadValue(who) : Lend(who);
  if (choice < 81) return Manage(who);
  if (choice < 84) return Visit();
  if (choice < 91) return Produce(who, Below(replicas_));
  if (choice < 97) return Consume(who, Below(replicas_));
  StartRun(who);
}

void Scenario::MakeValue(int who) {
  const Replicas named = Below(2) == 0 ? Replicas() : SomeOf(All());
  const bool zeros = Below(5) == 0;
  Op& op =
      Begin(who, zeros ? "Allocate" : "Upload", named.empty() ? All() : named, RandomControl());
  const ReplyWhen when = RandomReplyWhen();
  op.answer_is_final = when == ReplyWhen::kDone;
  std::vector<Literal> values;
  std::map<int, int32_t> numbers;
  for (const int replica : op.replicas)
    values.push_back(Repeat(numbers[replica] = zeros ? 0 : Below(1000)));
  const VersionRef version = Defines(op, [numbers](Version& made) { made.numbers = numbers; });
  const auto add = [this, &op, version](Handle handle) {
    AddValue(handle, op.replicas, version, op.client);
  };
  Client& client = *clients_[who];
  if (zeros)
    return Expect(op,
                  client.Send(Allocate{
                      .shape = Quad(), .reply = when, .control = op.control, .replicas = named}),
                  add);
  if (Below(5) != 0)
    return Expect(op,
                  client.Send(Upload{
                      .values = values, .reply = when, .control = op.control, .replicas = named}),
                  add);

  // The array goes up inside a tuple, and is then taken out of it.
  for (Literal& value : values) value = Literal::Tuple({value});
  Expect(op,
         client.Send(
             Upload{.values = values, .reply = when, .control = op.control, .replicas = named}),
         [this, &op, version](Handle tuple) {
           if (op.client == kEnded) return;
           Client& owner = *clients_[op.client];
           Op& parts = Begin(op.client, "Deconstruct", {});
           Expect(parts, owner.Send(Deconstruct{tuple}),
                  [this, &op, &parts, version](const Handles& elements) {
                    AddValue(elements.handles.at(0), op.replicas, version, parts.client);
                  });
           Expect(Begin(op.client, "Release", {}), owner.Send(Release{{tuple}}));
         });
}

void Scenario::ExecuteOne(int who) {
  const std::vector<std::string> names = {
      "copy", "copy", "copy", "fill", "fill",      "pair",      "pair",   "sum",
      "sum",  "sum",  "echo", "echo", "sum-fails", "sum-skips", "throws", "endless"};
  const std::string& name = names[Below(faulty_ ? names.size() : names.size() - 4)];
  Value* const first = Pick(who);
  Value* const second = name == "pair" ? Pick(who) : first;
  if (first == nullptr || second == nullptr) return MakeValue(who);
  const Replicas holders = Common(first->replicas, second->replicas);
  if (holders.empty()) return;

  Execute execute = {.program = programs_[name],
                     .arguments = {first->handle},
                     .reply = RandomReplyWhen(),
                     .control = RandomControl()};
  if (name == "pair") execute.arguments.push_back(second->handle);
  if (name == "endless") execute.control.timeout = absl::Milliseconds(5);
  const bool aliased = name == "fill" || name == "pair" || name == "echo" || name == "endless";
  const Donation donation = aliased && first->exclusive && Below(2) == 0 ? Donation::kUpdate
                            : Below(3) == 0                              ? Donation::kKeep
                                                                         : Donation::kDonate;
  execute.donations = std::vector(execute.arguments.size(), Donation::kKeep);
  execute.donations[0] = donation;
  execute.least_busy = donation != Donation::kUpdate && Below(6) == 0;
  if (!execute.least_busy && (std::ssize(holders) < replicas_ || Below(2) == 0))
    execute.replicas = SomeOf(holders);

  Op& op = Begin(who, "Execute " + name, execute.replicas.empty() ? holders : execute.replicas,
                 execute.control);
  op.answer_is_final = execute.reply == ReplyWhen::kDone;
  Uses(op, *first);
  Uses(op, *second);
  // A lost device may be what leaves too few replicas to choose from.
  if (execute.least_busy && device_broken_) op.refusals.insert(Code::kUnavailable);
  const bool several = op.replicas.size() > 1 && !execute.least_busy;
  if (name == "throws") op.failures.insert(Code::kInternal);
  if (name == "sum-fails" && several) op.failures.insert(Code::kDataLoss);
  if (name == "sum-skips" && several) op.failures.insert(Code::kFailedPrecondition);

  // Where it ran, which for the least busy only the answer says.
  const auto ran_on = std::make_shared<Replicas>(op.replicas);
  const auto compute = [name, several, ran_on, input = first->version](Version& result) {
    uint32_t total = 0;
    for (const int replica : *ran_on) total += input->known ? input->numbers.at(replica) : 0;
    // No download of the doomed may succeed. A replica that skips a sum leaves its result
    // unwritten.
    const bool doomed = name == "throws" || name == "endless" || (name == "sum-fails" && several);
    result.known &= input->known && !(name == "sum-skips" && several);
    for (size_t i = 0; result.known && i < ran_on->size(); ++i) {
      const int replica = (*ran_on)[i];
      result.numbers[replica] = doomed                             ? -1
                                : name == "fill" || name == "pair" ? kFilled
                                : name.starts_with("sum")          ? static_cast<int32_t>(total)
                                                                   : input->numbers.at(replica);
    }
  };
  std::vector<VersionRef> results;
  const auto copy_second = [input = second->version](Version& result) {
    result.numbers = input->numbers;
    result.known = input->known;
  };
  if (donation == Donation::kUpdate) {
    Rewrites(op, *first, compute);
    results.emplace_back();
  } else {
    results.push_back(Defines(op, compute));
  }
  if (name == "pair") results.push_back(Defines(op, copy_second));
  if (aliased && donation == Donation::kDonate) MayBeGone(*first);

  Expect(op, clients_[who]->Send(execute),
         [this, &op, execute, ran_on, results](const Handles& answer) {
           if (execute.least_busy) {
             REQUIRE((answer.replicas.size() == 1 &&
                      std::ranges::count(op.replicas, answer.replicas[0]) == 1));
             *ran_on = answer.replicas;
           } else {
             REQUIRE(answer.replicas == execute.replicas);
           }
           REQUIRE(answer.handles.size() == results.size());
           for (size_t i = 0; i < results.size(); ++i) {
             if (results[i] == nullptr) {
               REQUIRE(answer.handles[i] == execute.arguments[0]);
             } else {
               AddValue(answer.handles[i], *ran_on, results[i], op.client);
             }
           }
         });
}

// "pair" fills a literal, and copies a value. One result is fetched, and the other gets a handle.
void Scenario::InvokeOne(int who) {
  Value* const value = Pick(who);
  if (value == nullptr) return MakeValue(who);
  Op& op = Begin(who, "Invoke", SomeOf(value->replicas), RandomControl());
  Uses(op, *value);
  const auto seen = std::make_shared<Literal>();
  ExpectNumber(op, value->version, op.replicas[0], seen);
  const VersionRef filled = Defines(op, [&op](Version& made) {
    for (const int replica : op.replicas) made.numbers[replica] = kFilled;
  });
  const Literal own(Quad(), HostBuffer::Borrow(memory_.emplace_back().data(), 16));
  Expect(op,
         clients_[who]->Send(Invoke{.program = programs_["pair"],
                                    .arguments = {Below(2) == 0 ? own : Repeat(1), value->handle},
                                    .fetch = {1},
                                    .control = op.control,
                                    .replicas = op.replicas}),
         [this, &op, seen, filled](const Results& results) {
           *seen = results.values.at(0);
           AddValue(results.handles.at(0), op.replicas, filled, op.client);
         });
}

void Scenario::ReadValue(int who) {
  Value* const value = Pick(who);
  if (value == nullptr) return MakeValue(who);
  const int replica = value->replicas[Below(value->replicas.size())];
  const Handle handle = value->handle;
  const int choice = Below(12);
  Op& op = Begin(who, Cat("read of kind ", choice),
                 choice > 9 ? value->replicas : Replicas{replica}, RandomControl());
  Uses(op, *value);
  const auto seen = std::make_shared<Literal>();
  ExpectNumber(op, value->version, replica, seen);
  const auto see = [seen](const Literal& literal) { *seen = literal; };
  const auto see_bytes = [seen](const HostBuffer& bytes) { *seen = Literal(Quad(), bytes); };
  const HostBuffer own = HostBuffer::Borrow(memory_.emplace_back().data(), 16);

  Client& client = *clients_[who];
  const Location location = {handle, replica};
  if (choice < 6)
    return Expect(
        op, client.Send(Download{.handle = handle, .replica = replica, .control = op.control}),
        see);
  if (choice < 7)
    return Expect(op, client.Send(DownloadInto{handle, Literal(Quad(), own), replica, op.control}),
                  see);
  if (choice < 8)
    return Expect(op, client.Send(ReadBytes{.from = location, .control = op.control}), see_bytes);
  if (choice < 9)
    return Expect(op, client.Send(ReadBytesInto{location, own, op.control}), see_bytes);
  if (choice < 10)
    return Expect(op, client.Send(ReadShape{handle, replica, op.control}),
                  [](const Shape& shape) { REQUIRE(shape == Quad()); });
  if (choice < 11) return Expect(op, client.Send(Await{{handle}, op.control}));
  if (options_.memory != MemoryKind::kUnified) op.refusals.insert(Code::kFailedPrecondition);
  Expect(op, client.Send(Advise{.handle = handle, .control = op.control}));
}

void Scenario::WriteValue(int who) {
  Value* const target = Pick(who, /*to_write=*/true);
  Value* const source = Pick(who);
  if (target == nullptr || source == nullptr) return MakeValue(who);
  const Location to = {target->handle, target->replicas[Below(target->replicas.size())]};
  const Location from = {source->handle, source->replicas[Below(source->replicas.size())]};
  if (Below(2) == 0 || (source == target && from.replica == to.replica)) {
    Op& op = Begin(who, "WriteBytes", {to.replica}, RandomControl());
    const int32_t number = Below(1000);
    Uses(op, *target);
    Rewrites(op, *target, [=](Version& after) { after.numbers[to.replica] = number; });
    return Expect(op, clients_[who]->Send(WriteBytes{to, Repeat(number).buffer(), op.control}));
  }
  Op& op = Begin(who, "CopyBytes", {from.replica, to.replica}, RandomControl());
  const ReplyWhen when = RandomReplyWhen();
  op.answer_is_final = when == ReplyWhen::kDone;
  Uses(op, *source);
  Uses(op, *target);
  Rewrites(op, *target, [=, input = source->version](Version& after) {
    after.known &= input->known;
    if (after.known) after.numbers[to.replica] = input->numbers.at(from.replica);
  });
  Expect(op, clients_[who]->Send(
                 CopyBytes{.from = from, .to = to, .reply = when, .control = op.control}));
}

void Scenario::Regroup(int who) {
  Value* const value = Pick(who);
  Value* const other = Pick(who);
  if (value == nullptr || other == nullptr) return MakeValue(who);
  Client& client = *clients_[who];
  const VersionRef version = value->version;
  const int choice = Below(10);
  if (choice < 5) {
    Op& op = Begin(who, "Release", {});
    if (value->gone || options_.memory_limit != 0) op.refusals.insert(Code::kInvalidArgument);
    MayBeGone(*value);
    Expect(op, client.Send(Release{{value->handle}}));
  } else if (choice < 8) {
    const int from = value->replicas[Below(value->replicas.size())];
    const Replicas to = SomeOf(All());
    Op& op = Begin(who, "CopyValue", to, RandomControl());
    op.replicas.push_back(from);
    const ReplyWhen when = RandomReplyWhen();
    op.answer_is_final = when == ReplyWhen::kDone;
    Uses(op, *value);
    const VersionRef copy = Defines(op, [=](Version& made) {
      made.known = version->known;
      for (const int replica : to)
        made.numbers[replica] = made.known ? version->numbers.at(from) : 0;
    });
    Expect(op,
           client.Send(CopyValue{.source = value->handle,
                                 .replicas = to,
                                 .from = from,
                                 .reply = when,
                                 .control = op.control}),
           [this, &op, to, copy](Handle handle) { AddValue(handle, to, copy, op.client); });
  } else if (choice < 9 || !Common(value->replicas, other->replicas).empty()) {
    Op& op = Begin(who, "SplitByReplica", value->replicas);
    op.answer_is_final = false;
    Uses(op, *value);
    const VersionRef same =
        Defines(op, [=](Version& made) { made = {made.op, version->numbers, version->known}; });
    Expect(op, client.Send(SplitByReplica{value->handle}), [this, &op, same](const Handles& parts) {
      REQUIRE(parts.replicas == op.replicas);
      for (size_t i = 0; i < parts.handles.size(); ++i)
        AddValue(parts.handles[i], {parts.replicas[i]}, same, op.client);
    });
  } else {
    Op& op = Begin(who, "JoinByReplica", value->replicas);
    op.replicas.insert(op.replicas.end(), other->replicas.begin(), other->replicas.end());
    op.answer_is_final = false;
    Uses(op, *value);
    Uses(op, *other);
    const VersionRef joined =
        Defines(op, [version, rest = other->version, where = other->replicas](Version& made) {
          made = {made.op, version->numbers, version->known && rest->known};
          for (const int replica : where)
            made.numbers[replica] = made.known ? rest->numbers.at(replica) : 0;
        });
    Expect(
        op, client.Send(JoinByReplica{{value->handle, other->handle}}),
        [this, &op, joined](Handle handle) { AddValue(handle, op.replicas, joined, op.client); });
  }
}

void Scenario::Lend(int who) {
  Value* const value = Pick(who);
  if (value == nullptr || Below(5) == 0) {
    Op& op = Begin(who, "AllocatePinned", {Below(replicas_)}, RandomControl());
    return Expect(op, clients_[who]->Send(AllocatePinned{24, op.replicas[0], op.control}),
                  [this](const HostBuffer& memory) {
                    REQUIRE((memory.size() == 24 && memory.pinned()));
                    loans_.emplace_back([memory] {});
                  });
  }
  const bool for_writing = value->exclusive && Below(2) == 0;
  Op& op = Begin(who, "Resolve", value->replicas, RandomControl());
  Uses(op, *value);
  const auto seen = std::make_shared<Literal>();
  ExpectNumber(op, value->version, value->replicas[0], seen);
  Expect(op,
         clients_[who]->Send(
             Resolve{.handle = value->handle, .for_writing = for_writing, .control = op.control}),
         [this, &op, for_writing, seen, version = value->version](const Lease& lease) {
           // Whatever happens meanwhile, a lease for reading still has its value when it is
           // dropped.
           loans_.emplace_back([lease, seen, readable = on_host_ && !for_writing] {
             if (readable)
               *seen = Literal(
                   Quad(),
                   Unwrap(HostBuffer::CopyOf(
                       {static_cast<const std::byte*>(lease.buffers[0].leaves[0].address), 16})));
           });
           if (for_writing || op.client == kEnded || Below(2) == 0) return;
           Op& again = Begin(op.client, "Register", op.replicas);
           again.answer_is_final = false;
           const VersionRef same = Defines(
               again, [=](Version& made) { made = {made.op, version->numbers, version->known}; });
           // Later writes through the first handle go to a copy, so they cannot fail this one.
           Expect(again, clients_[op.client]->Send(Register{lease.buffers}),
                  [this, &again, same](Handle handle) {
                    AddValue(handle, again.replicas, same, again.client);
                  });
         });
}

void Scenario::Manage(int who) {
  Client& client = *clients_[who];
  const int choice = Below(6);
  Op& op =
      Begin(who, Cat("management of kind ", choice), {}, choice == 3 ? RandomControl() : Control());
  const auto unload = [this, &op](const Program& program) {
    if (op.client != kEnded)
      Expect(Begin(op.client, "Unload", {}), clients_[op.client]->Send(Unload{program.id}));
  };
  if (choice == 0) {
    Expect(op, client.Send(GetStatistics()),
           [this](const Statistics& now) { REQUIRE(std::ssize(now.replicas) == replicas_); });
  } else if (choice == 1) {
    Expect(op, client.Send(StartTrace{.max_spans = 20}));
  } else if (choice == 2) {
    Expect(op, client.Send(StopTrace()),
           [](const Trace& trace) { REQUIRE(trace.spans.size() <= 20); });
  } else if (choice == 3) {
    Expect(op, client.Send(LoadProgram{.text = "copy", .control = op.control}), unload);
  } else if (simulator_.network() != nullptr) {
    Expect(op, client.Send(LoadKernel{.name = "identity"}), unload);
  } else {
    const std::string name = Cat("kernel ", ops_.size());
    Expect(Begin(who, "RegisterKernel", {}),
           client.Send(RegisterKernel{name, options_.kernels.at("identity")}));
    Expect(op, client.Send(LoadKernel{.name = name}), unload);
  }
}

Scenario::Op& Scenario::BeginOnFeed(int who, std::string name, int replica,
                                    const Control& control) {
  Op& op = Begin(who, std::move(name), {replica}, control);
  op.to_feed = true;
  // A Cancel goes by way of the service, so this request can overtake it.
  for (const Op& earlier : ops_) {
    if (earlier.name != "Cancel" || earlier.answer) continue;
    const Ticket ticket = earlier.control.ticket;
    if (ticket.id != 0 ? ticket == control.ticket : earlier.client == who)
      op.failures.insert(Code::kCancelled);
  }
  return op;
}

void Scenario::NoteItem(int replica, const Literal& item) {
  const int32_t number = item.data<int32_t>()[0];
  REQUIRE(item == Repeat(number));
  REQUIRE(unread_.erase({replica, number}) == 1);
  ++values_checked_;
}

void Scenario::Produce(int who, int replica) {
  Client& client = *clients_[who];
  const auto next_item = [&] {
    unread_.emplace(replica, ++last_item_);
    return Repeat(last_item_);
  };
  const int choice = Below(12);
  Op& op = BeginOnFeed(who, Cat("infeed request of kind ", choice), replica,
                       choice < 11 ? RandomControl() : Control());
  if (choice < 8) {
    Enqueue enqueue = {.control = op.control};
    for (int count = 1 + Below(3); count > 0; --count) {
      const bool wrong = faulty_ && Below(20) == 0;
      if (wrong) feed_errors_[replica].insert({Code::kInvalidArgument, Code::kCancelled});
      enqueue.items.push_back(wrong ? Literal::Scalar(0.0) : next_item());
    }
    Expect(op, client.SendToInfeed(replica, enqueue));
  } else if (choice < 9) {
    Expect(op,
           client.SendToInfeed(replica, EnqueueBytes{Quad(), {next_item().buffer()}, op.control}));
  } else if (choice < 11) {
    feed_errors_[replica].insert({Code::kOutOfRange, Code::kCancelled});
    Expect(op, client.SendToInfeed(replica, Close{op.control}));
  } else {
    Excuse(Code::kCancelled,
           [&](const Op& other) { return other.to_feed && other.replicas[0] == replica; });
    Expect(op, client.SendToInfeed(replica, Discard()));
  }
}

void Scenario::Consume(int who, int replica) {
  Client& client = *clients_[who];
  const int choice = Below(12);
  Op& op = BeginOnFeed(who, Cat("outfeed request of kind ", choice), replica, RandomControl());
  if (choice < 8) {
    Expect(op,
           client.SendToOutfeed(replica, Dequeue{.max_items = 1 + Below(3), .control = op.control}),
           [this, replica](const Items& read) {
             for (const Literal& item : read.items) NoteItem(replica, item);
           });
  } else if (choice < 10) {
    const Literal own(Quad(), HostBuffer::Borrow(memory_.emplace_back().data(), 16));
    Expect(op, client.SendToOutfeed(replica, DequeueInto{own, op.control}),
           [this, replica](const Literal& item) { NoteItem(replica, item); });
  } else if (choice < 11) {
    feed_errors_[replica].insert(Code::kOutOfRange);
    Expect(op, client.SendToOutfeed(replica, Close()));
  } else {
    Expect(op, client.SendToOutfeed(replica, Discard()));
  }
}

void Scenario::StartRun(int who) {
  const Replicas named = Below(2) == 0 ? Replicas() : SomeOf(All());
  const bool least_busy = Below(6) == 0;
  const ReplyWhen when = RandomReplyWhen();
  Op& op = Begin(who, "run", named.empty() ? All() : named,
                 {absl::Milliseconds(1 + Below(20)), RandomControl().ticket});
  op.is_run = true;
  op.answer_is_final = when == ReplyWhen::kDone;
  if (Below(3) == 0) {
    return Expect(op, clients_[who]->Send(Execute{.program = programs_["relay"],
                                                  .reply = when,
                                                  .control = op.control,
                                                  .replicas = named,
                                                  .least_busy = least_busy}));
  }
  RunOverFeeds run = {.program = programs_["echo"],
                      .infeed_parameters = {0},
                      .outfeed_results = {0},
                      .reply = when,
                      .control = op.control,
                      .replicas = named,
                      .least_busy = least_busy};
  if (Below(3) == 0) run.max_steps = Below(4);
  for (const int replica : op.replicas) feed_errors_[replica].insert(Code::kOutOfRange);
  Expect(op, clients_[who]->Send(run));
}

}  // namespace chorus::testing
