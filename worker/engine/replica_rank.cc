#include "worker/engine/replica_rank.h"

#include <pthread.h>

#include <thread>

#include "base/byte_size.h"
#include "system/log.h"
#include "worker/comm/connect/connect.h"
#include "worker/comm/single_rank.h"
#include "worker/engine/leader.h"
#include "worker/engine/model_shard.h"
#include "worker/engine/rank_messages.h"

namespace lockstep {
namespace {

// One page table serves all ranks, so each holds as many pages as the one with the fewest.
Result<CacheBudget> smallest_budget(Mesh& mesh, CacheBudget budget) {
  LS_ASSIGN(const std::vector<std::string> messages, mesh.gather_all(encode(budget)));
  for (const std::string& message : messages) {
    LS_ASSIGN(const CacheBudget other, decode_budget(message));
    if (other.groups.size() != budget.groups.size())
      return unavailable("another rank has another model");
    budget.max_model_len = std::min(budget.max_model_len, other.max_model_len);
    for (size_t i = 0; i < budget.groups.size(); ++i) {
      budget.groups[i].pages = std::min(budget.groups[i].pages, other.groups[i].pages);
    }
  }
  return budget;
}

class ReplicaRank final : public Rank {
 public:
  ReplicaRank(const LoadedModel& model, Backend& backend, std::unique_ptr<Mesh> mesh)
      : model_(model),
        backend_(backend),
        address_(mesh ? mesh->address() : ""),
        mesh_(std::move(mesh)) {}

  ~ReplicaRank() override { abort(); }

  std::string address() const override { return address_; }

  Result<EngineInfo> start(std::span<const std::string> addresses, Listener listener) override {
    LS_ASSIGN(const Transport transport, connect(addresses));
    ModelShard::Agree agree;
    if (mesh_) agree = std::bind_front(smallest_budget, std::ref(*mesh_));
    LS_ASSIGN(shard_, ModelShard::start(model_, backend_, *communicator_, agree));
    // No rank begins to wait on the device for one that is still recording its graphs.
    if (mesh_) LS_TRY(mesh_->gather_all(""));
    LS_TRY(start_thread(std::move(listener)));

    EngineInfo info = shard_->info();
    info.transport = transport;
    log_info("{} of KV cache, and a context of {} tokens", ByteSize{info.cache_bytes},
             info.max_model_len);
    return info;
  }

  void abort() override {
    const std::lock_guard lock(mutex_);
    aborted_ = true;
    if (mesh_) mesh_->abort();
    if (communicator_) communicator_->abort();
    if (leader_) leader_->stop();
  }

  void submit(Request request) override { leader_->submit(std::move(request)); }
  void cancel(RequestId id) override { leader_->cancel(id); }
  int64_t progress() const override { return progress_; }

 private:
  Result<Transport> connect(std::span<const std::string> addresses) {
    Connection connection{std::make_unique<SingleRank>(backend_)};
    if (mesh_) {
      LS_TRY(mesh_->connect(model_.slice.rank, addresses));
      const int64_t largest = model_.largest_exchange_bytes(backend_.traits().activations);
      LS_ASSIGN(connection,
                connect_transport(model_.options.transport, {*mesh_, backend_, largest, aborted_}));
    }
    const std::lock_guard lock(mutex_);
    communicator_ = std::move(connection.communicator);
    if (aborted_) communicator_->abort();
    return connection.transport;
  }

  Status start_thread(Listener listener) {
    const std::lock_guard lock(mutex_);
    if (aborted_) return unavailable("the replica was given up while it formed");
    if (model_.slice.rank == 0) {
      leader_.emplace(shard_->scheduler_options(), shard_->runner(), mesh_.get(), progress_);
    }
    thread_ = std::jthread([this, listener = std::move(listener)] {
      const Status ended =
          leader_ ? leader_->run(listener.on_report) : follow(shard_->runner(), *mesh_, progress_);
      if (!ended && !aborted_) listener.on_failure(ended.error());
    });
    pthread_setname_np(thread_.native_handle(), "rank");  // to be found when it hangs
    return {};
  }

  const LoadedModel& model_;
  Backend& backend_;
  const std::string address_;
  std::mutex mutex_;  // orders abort() with the making of what it aborts
  std::atomic<bool> aborted_ = false;
  std::atomic<int64_t> progress_ = 0;

  // Each uses the ones above it.
  const std::unique_ptr<Mesh> mesh_;
  std::unique_ptr<Communicator> communicator_;
  std::unique_ptr<ModelShard> shard_;
  std::optional<Leader> leader_;
  std::jthread thread_;
};

}  // namespace

Result<std::unique_ptr<Rank>> open_rank(const LoadedModel& model, Backend& backend) {
  std::unique_ptr<Mesh> mesh;
  if (model.slice.ranks() > 1) {
    LS_ASSIGN(mesh, open_mesh());
  }
  return std::make_unique<ReplicaRank>(model, backend, std::move(mesh));
}

}  // namespace lockstep
