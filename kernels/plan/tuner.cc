#include "kernels/plan/tuner.h"

#include <algorithm>
#include <functional>
#include <set>

namespace lockstep {
namespace {

constexpr int kMostTilings = 8;     // of each kernel, in a race
constexpr int kMostAlgorithms = 3;  // of the library's own choices that pass, in a band

// Below this many weights a launch costs the same however it is tiled.
constexpr int64_t kLeastRacedWeights = 1 << 18;

// The share of the budget that single tokens may take before cuBLASLt has its turn.
constexpr double kOpeningShare = 0.25;

struct Job {
  MatmulShape shape;
  TokenBand band;
  bool largest = false;  // of its workload

  Findings::key_type key() const { return {shape, band.last}; }
  MatmulRequest request() const { return usual_request(shape, band.last); }
  Job part(const MatmulShape& of) const { return {of, band, largest}; }
};

std::vector<Job> jobs_of(std::span<const MatmulWorkload> workloads) {
  std::vector<Job> jobs;
  for (const auto& [shape, max_tokens] : workloads) {
    for (const TokenBand& band : token_bands(max_tokens)) {
      jobs.push_back({shape, band, band.last == max_tokens});
    }
  }
  return jobs;
}

std::vector<Job> with_parts(std::vector<Job> jobs) {
  for (size_t i = 0; i < jobs.size(); ++i) {
    for (const MatmulShape& part : parts_of(jobs[i].shape)) jobs.push_back(jobs[i].part(part));
  }
  return jobs;
}

class Search {
 public:
  Search(const GpuFacts& gpu, const KernelPolicy& policy, Measurer& measurer, Findings& findings)
      : policy_(policy),
        planner_(gpu, policy, findings),
        measurer_(measurer),
        findings_(findings) {}

  Status run(std::vector<Job> races) {
    std::vector<Job> admissions = with_parts(races);
    for (const Job& job : admissions) {
      if (findings_.try_emplace(job.key()).second) unraced_.insert(job.key());
    }
    std::erase_if(admissions,
                  [&](const Job& job) { return !planner_.wants_vendor(job.request()); });
    std::ranges::stable_sort(admissions, std::greater(),
                             [](const Job& job) { return job.band.last; });
    std::ranges::stable_sort(races, {}, [](const Job& job) {
      return std::pair(job.band.last == 1 ? 0 : job.largest ? 1 : 2, job.band.last);
    });

    for (const Job& job : races) {
      if (job.band.last > 1 || measurer_.elapsed() >= kTuningBudget * kOpeningShare) break;
      LS_TRY(race_or_postpone(job));
    }
    for (const Job& job : admissions) LS_TRY(unless_exhausted(admit(job)));
    for (const Job& job : races) LS_TRY(race_or_postpone(job));
    for (const Findings::key_type& key : postponed_) {
      if (!findings_.at(key).algorithm) findings_.erase(key);
    }
    return {};
  }

 private:
  static Status unless_exhausted(const Status& status) {
    return !status && status.error().code == ErrorCode::kExhausted ? Status() : status;
  }

  // A full card, or a first start that spends the budget on reading cuBLASLt from a cold disk, must
  // not leave every later start untuned.
  Status race_or_postpone(const Job& job) {
    if (job.band.last == 1 && unraced_.contains(job.key()) && !has_time()) {
      postponed_.insert(job.key());
      return {};
    }
    const Status raced = race(job);
    if (!raced) postponed_.insert(job.key());
    return unless_exhausted(raced);
  }

  // Asked before each measurement, which is expected to take no longer than the longest so far.
  bool has_time() {
    const TuningTime now = measurer_.elapsed();
    longest_ = std::max(longest_, now - asked_.value_or(now));
    asked_ = now;
    return now + longest_ < kTuningBudget;
  }

  Result<std::optional<TuningTime>> time(const Job& job, const MatmulPlan& plan) {
    if (!has_time()) return std::nullopt;
    return measurer_.time(job.request(), plan);
  }

  // At the largest and the smallest count of the band that the plan would serve.
  Result<bool> allowed(const Job& job, const MatmulPlan& plan) {
    if (policy_.numerics == Numerics::kFast) return true;
    if (!has_time()) return false;
    LS_ASSIGN(const bool at_last, measurer_.same_bits(job.request(), plan));
    for (int tokens = job.band.first; at_last && tokens < job.band.last; ++tokens) {
      const MatmulRequest request = usual_request(job.shape, tokens);
      const std::optional<Execution> execution = planner_.counterpart(request, plan.execution);
      if (!execution) continue;
      if (!has_time()) return false;
      return measurer_.same_bits(request, {*execution, plan.source, plan.algorithm});
    }
    return at_last;
  }

  // At some sizes all the library's good choices walk the inputs in another order, and what is left
  // is many times slower than the algorithm of a band beside it.
  std::vector<VendorAlgorithm> neighbours(const Job& job) const {
    std::vector<VendorAlgorithm> algorithms;
    for (const int tokens : {job.band.last + 1, job.band.first - 1}) {
      const auto* const band = tokens > 0 ? find_band(findings_, job.shape, tokens) : nullptr;
      if (band && band->second.algorithm) algorithms.push_back(*band->second.algorithm);
    }
    return algorithms;
  }

  // Pins the first algorithm that the numerics allow, or a later one that beats it.
  Status admit(const Job& job) {
    Finding& finding = findings_.at(job.key());
    if (finding.vendor_tried || !has_time()) return {};
    LS_ASSIGN(const std::vector<VendorAlgorithm> offered, measurer_.algorithms(job.request()));
    std::set<VendorAlgorithm> seen;
    std::optional<TuningTime> best;
    int passed = 0;
    const auto consider = [&](const VendorAlgorithm& algorithm) -> Status {
      if (!seen.insert(algorithm).second) return {};
      const MatmulPlan plan{.execution = {MatmulKernel::kVendor}, .algorithm = algorithm};
      LS_ASSIGN(const bool passes, allowed(job, plan));
      if (!passes) return {};
      LS_ASSIGN(const std::optional<TuningTime> taken, time(job, plan));
      passed += taken.has_value();
      if (taken && (!best || *taken <= *best * kWinningShare)) {
        best = taken;
        finding.algorithm = algorithm;
      }
      return {};
    };
    for (const VendorAlgorithm& algorithm : offered) {
      if (passed < kMostAlgorithms) LS_TRY(consider(algorithm));
    }
    for (const VendorAlgorithm& algorithm : neighbours(job)) LS_TRY(consider(algorithm));
    finding.vendor_tried = finding.algorithm || has_time();
    return {};
  }

  bool vendor_may_run(const Job& job) const {
    return std::ranges::any_of(with_parts({job}), [&](const Job& each) {
      return planner_.counterpart(each.request(), {MatmulKernel::kVendor}).has_value();
    });
  }

  // Settles what the job's candidates are made of.
  Status prepare_race(const Job& job) {
    const std::vector<MatmulShape> parts = parts_of(job.shape);
    if (parts.empty()) return vendor_may_run(job) ? admit(job) : Status();
    LS_ASSIGN(const MatmulPlan usual, planner_.plan(job.request()));
    if (usual.execution.kernel != MatmulKernel::kUnfused && !vendor_may_run(job)) return {};
    for (const MatmulShape& part : parts) LS_TRY(race(job.part(part)));
    return {};
  }

  std::vector<MatmulPlan> challengers(const Job& job, const Execution& incumbent) const {
    const std::optional<VendorAlgorithm>& algorithm = findings_.at(job.key()).algorithm;
    std::vector<MatmulPlan> plans;
    std::map<MatmulKernel, int> counts;
    for (const MatmulCandidate& candidate : planner_.candidates(job.request())) {
      const MatmulKernel kernel = candidate.execution.kernel;
      if (++counts[kernel] > kMostTilings || candidate.execution == incumbent) continue;
      if (kernel == MatmulKernel::kGeneric || (kernel == MatmulKernel::kVendor && !algorithm))
        continue;
      plans.push_back(
          {.execution = candidate.execution, .algorithm = algorithm.value_or(VendorAlgorithm{})});
    }
    return plans;
  }

  // The fastest of many timings is partly luck, and an idle card's clocks are still rising, so the
  // two are timed again.
  Result<bool> wins(const Job& job, const MatmulPlan& challenger, const MatmulPlan& incumbent) {
    LS_ASSIGN(const std::optional<TuningTime> theirs, time(job, challenger));
    LS_ASSIGN(const std::optional<TuningTime> ours, time(job, incumbent));
    if (!theirs || !ours || *theirs > *ours * kWinningShare) return false;
    return allowed(job, challenger);
  }

  Status race(const Job& job) {
    const MatmulShape& shape = job.shape;
    const int64_t weights = int64_t{shape.outputs + shape.paired_outputs} * shape.inputs;
    if (!unraced_.erase(job.key()) || weights < kLeastRacedWeights || !has_time()) return {};
    LS_TRY(prepare_race(job));
    LS_ASSIGN(const MatmulPlan incumbent, planner_.plan(job.request()));
    if (policy_.vendor == VendorUse::kForced && incumbent.source == PlanSource::kPolicy) return {};
    const std::vector<MatmulPlan> others = challengers(job, incumbent.execution);
    if (others.empty()) return {};
    LS_ASSIGN(const std::optional<TuningTime> to_beat, time(job, incumbent));
    if (!to_beat) return {};

    std::multimap<TuningTime, MatmulPlan> faster;
    for (const MatmulPlan& plan : others) {
      LS_ASSIGN(const std::optional<TuningTime> taken, time(job, plan));
      if (taken && *taken <= *to_beat * kWinningShare) faster.emplace(*taken, plan);
    }
    std::string& fastest = findings_.at(job.key()).fastest;
    for (const auto& [taken, plan] : faster) {
      LS_ASSIGN(const bool won, wins(job, plan, incumbent));
      if (!won) continue;
      fastest = describe(plan.execution);
      return {};
    }
    if (has_time()) fastest = describe(incumbent.execution);
    return {};
  }

  const KernelPolicy policy_;
  const MatmulPlanner planner_;
  Measurer& measurer_;
  Findings& findings_;
  std::set<Findings::key_type> unraced_;
  std::set<Findings::key_type> postponed_;  // left out of the findings, for the next search
  std::optional<TuningTime> asked_;
  TuningTime longest_{};
};

}  // namespace

Status tune(std::span<const MatmulWorkload> workloads, const GpuFacts& gpu,
            const KernelPolicy& policy, Measurer& measurer, Findings& findings) {
  return Search(gpu, policy, measurer, findings).run(jobs_of(workloads));
}

Findings supposed_findings(std::span<const MatmulWorkload> workloads, const GpuFacts& gpu,
                           const KernelPolicy& policy) {
  Findings findings;
  const MatmulPlanner planner(gpu, policy, findings);
  for (const Job& job : with_parts(jobs_of(workloads))) {
    if (planner.wants_vendor(job.request())) findings[job.key()] = {true, VendorAlgorithm{}};
  }
  return findings;
}

}  // namespace lockstep
