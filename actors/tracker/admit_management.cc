// Requests about the devices themselves: statistics, traces and resets.

#include <algorithm>
#include <set>

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

void TellEachProcess(Admission& admission, const command::Operation& operation) {
  std::set<std::optional<int>> told;
  for (const Account& account : admission.ledger().accounts) {
    if (told.insert(account.worker).second) admission.AddPart(account.replica, operation);
  }
  admission.request().best_effort = true;
}

}  // namespace

absl::Status Admit(Admission& admission, Survey& survey) {
  Statistics& statistics = admission.request().value.emplace<Statistics>(Statistics{
      .tags = admission.handles().Tags(),
      .handles = admission.handles().size(),
      .programs = survey.programs,
      .unfinished_requests = survey.unfinished_elsewhere + admission.requests().controlled(),
      .feeds = survey.feeds});
  for (const Account& account : admission.ledger().accounts) {
    // This stands if the device cannot answer.
    statistics.replicas.push_back(
        {.device = account.facts.name, .health = account.health, .restarts = account.restarts});
    admission.AddPart(account.replica, command::Measure());
  }
  admission.request().best_effort = true;
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Probe& probe) {
  admission.AddPart(probe.replica, command::Wait());
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, StartTrace& start) {
  Ledger& ledger = admission.ledger();
  ledger.max_spans = std::max<int64_t>(start.max_spans, 0);
  ledger.tracer.Start(ledger.max_spans);
  TellEachProcess(admission, StartTrace{ledger.max_spans});
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, StopTrace& stop) {
  admission.request().value = admission.ledger().tracer.Stop();
  TellEachProcess(admission, stop);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, ResetDevice& reset) {
  CHORUS_RETURN_IF_ERROR(admission.CheckExists(reset.replica));
  const absl::Status cause = Unavailable("the device of replica ", reset.replica, " was reset");
  LoseDevice(admission.ledger(), admission.requests(), reset.replica, cause);
  ++admission.account(reset.replica).restarts;
  admission.AddPart(reset.replica, command::Reset{cause});
  return absl::OkStatus();
}

void LoseDevice(Ledger& ledger, RequestTable& requests, int replica, const absl::Status& cause) {
  requests.StopOn(replica, cause);
  ledger.handles.DropBuffersOn(replica);
  ledger.accounts[replica].Lose(cause);
}

}  // namespace chorus
