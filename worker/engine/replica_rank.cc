#include "worker/engine/replica_rank.h"

#include <pthread.h>

#include <thread>

#include "base/byte_size.h"
#include "system/log.h"
#include "worker/comm/connect/card_facts.h"
#include "worker/comm/connect/connect.h"
#include "worker/engine/leader.h"
#include "worker/engine/model_shard.h"
#include "worker/engine/planned_choices.h"
#include "worker/engine/rank_links.h"
#include "worker/engine/rank_messages.h"

namespace lockstep {
namespace {

// Every rank's, in order. `mesh` is null in a replica of one.
Result<std::vector<CacheBudget>> gather_budgets(Mesh* mesh, const CacheBudget& own) {
  if (!mesh) return std::vector{own};
  LS_ASSIGN(const std::vector<std::string> messages, mesh->gather_all(encode(own)));
  std::vector<CacheBudget> budgets;
  for (const std::string& message : messages) {
    LS_ASSIGN(CacheBudget budget, decode_budget(message));
    if (budget.groups.size() != own.groups.size()) {
      return unavailable("rank {} has another model", budgets.size());
    }
    budgets.push_back(std::move(budget));
  }
  return budgets;
}

class ReplicaRank final : public Rank {
 public:
  ReplicaRank(const LoadedModel& model, Backend& backend, std::unique_ptr<Mesh> mesh,
              WorkerMetrics& metrics)
      : model_(model),
        backend_(backend),
        metrics_(metrics),
        address_(mesh ? mesh->address() : ""),
        links_(model, backend, std::move(mesh)) {}

  ~ReplicaRank() override {
    abort();
    metrics_.end_serving();
  }

  std::string address() const override { return address_; }

  Result<EngineInfo> start(std::span<const std::string> addresses, Listener listener) override {
    LS_ASSIGN(const Transport transport, links_.connect(addresses));
    LS_ASSIGN(shard_, ModelShard::start(model_, backend_, links_.communicators(),
                                        std::bind_front(&ReplicaRank::agree, this)));
    // No rank begins to wait on the device for one that is still recording its graphs.
    if (Mesh* const mesh = links_.mesh()) LS_TRY(mesh->gather_all(""));
    const Communicators links = links_.communicators();
    const RankSetting setting{links.transport, links.inner_transport, shard_->runner().has_graphs(),
                              card_facts_of(backend_)};
    LS_TRY(start_thread(std::move(listener)));

    EngineInfo info = shard_->info();
    info.transport = transport;
    metrics_.begin_serving(info, planned_choices(model_, setting));
    const int slots = budgets_[model_.slice.group()].state_slots;
    log_info("{} of {}, and a context of {} tokens", ByteSize{info.cache_bytes},
             slots > 0 ? fmt::format("recurrent state in {} slots", slots) : "KV cache",
             info.max_model_len);
    return info;
  }

  void abort() override {
    const std::lock_guard lock(mutex_);
    links_.abort();
    if (leader_) leader_->stop();
  }

  void submit(Request request, std::shared_ptr<const TokenBytes> vocabulary) override {
    leader_->submit(std::move(request), std::move(vocabulary));
  }
  void cancel(RequestId id) override { leader_->cancel(id); }
  int64_t progress() const override { return progress_; }

 private:
  Result<CacheBudget> agree(const CacheBudget& own) {
    LS_ASSIGN(const std::vector<CacheBudget> offered, gather_budgets(links_.mesh(), own));
    budgets_ = common_budgets(offered, model_.slice.parallelism.tensor);
    return budgets_[model_.slice.group()];
  }

  std::vector<SchedulerOptions> scheduler_options() const {
    std::vector<SchedulerOptions> options(budgets_.size(), shard_->scheduler_options());
    for (size_t i = 0; i < options.size(); ++i) options[i].groups = budgets_[i].groups;
    return options;
  }

  Status start_thread(Listener listener) {
    const std::lock_guard lock(mutex_);
    if (links_.aborted()) return unavailable("the replica was given up while it formed");
    StepRunner& runner = shard_->runner();
    shard_->report_to(metrics_);
    shard_->on_expert_loads(std::move(listener.on_expert_loads));
    if (model_.slice.replica_rank == 0) {
      leader_.emplace(scheduler_options(), runner, links_.mesh(), progress_);
    }
    thread_ = std::jthread([this, &runner, listener = std::move(listener)] {
      const int groups = model_.slice.parallelism.attention_groups();
      const Status ended = leader_ ? leader_->run(listener.on_report)
                                   : follow(runner, *links_.mesh(), groups, progress_);
      if (!ended && !links_.aborted()) listener.on_failure(ended.error());
    });
    pthread_setname_np(thread_.native_handle(), "rank");  // to be found when it hangs
    return {};
  }

  const LoadedModel& model_;
  Backend& backend_;
  WorkerMetrics& metrics_;
  const std::string address_;
  std::mutex mutex_;  // orders abort() with the making of the leader
  std::atomic<int64_t> progress_ = 0;
  std::vector<CacheBudget> budgets_;  // one for each attention group

  // Each uses the ones above it.
  RankLinks links_;
  std::unique_ptr<ModelShard> shard_;
  std::optional<Leader> leader_;
  std::jthread thread_;
};

}  // namespace

Result<std::unique_ptr<Rank>> open_rank(const LoadedModel& model, Backend& backend,
                                        WorkerMetrics& metrics) {
  std::unique_ptr<Mesh> mesh;
  if (model.slice.parallelism.ranks() > 1) {
    LS_ASSIGN(mesh, open_mesh());
  }
  return std::make_unique<ReplicaRank>(model, backend, std::move(mesh), metrics);
}

}  // namespace lockstep
