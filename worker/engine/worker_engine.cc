#include "worker/engine/worker_engine.h"

#include "base/byte_size.h"
#include "checkpoint/config.h"
#include "system/log.h"
#include "worker/comm/single_rank.h"
#include "worker/engine/leader.h"
#include "worker/engine/model_shard.h"
#include "worker/engine/open_device.h"

namespace lockstep {
namespace {

Result<std::unique_ptr<WeightSource>> open_weights(const std::filesystem::path& folder,
                                                   const ModelSpec& spec, LoadFormat format,
                                                   Backend& backend) {
  if (format == LoadFormat::kDummy) return dummy_weights(backend, spec.dtype);
  LS_ASSIGN(auto checkpoint, open_checkpoint(folder, spec));
  return checkpoint_weights(backend, std::move(checkpoint));
}

class SingleRankEngine final : public WorkerEngine {
 public:
  explicit SingleRankEngine(std::unique_ptr<Backend> backend)
      : backend_(std::move(backend)), device_(backend_->device()), communicator_(*backend_) {}

  DeviceInfo device() const override { return device_; }

  Result<EngineInfo> load(const std::filesystem::path& folder, const EngineOptions& options,
                          Shard shard, Listener listener) override {
    LS_CHECK(!leader_);
    if (shard != communicator_.shard()) {
      return invalid("asked to be rank {} of {}; a replica has one rank", shard.rank, shard.ranks);
    }
    LS_ASSIGN(const ModelSpec spec, read_model_spec(folder));
    LS_ASSIGN(const auto source, open_weights(folder, spec, options.load_format, *backend_));
    LS_ASSIGN(shard_, ModelShard::load(spec, *source, options, *backend_, communicator_));
    const EngineInfo info = shard_->info();
    log_info("loaded {} on {}: {} of {}weights, {} of KV cache, a context of {} tokens",
             spec.model_type, device_.name, ByteSize{info.weight_bytes},
             options.load_format == LoadFormat::kDummy ? "random " : "", ByteSize{info.cache_bytes},
             info.max_model_len);
    leader_.emplace(shard_->scheduler_options(), shard_->runner(), std::move(listener));
    return info;
  }

  void submit(Request request) override { leader_->submit(std::move(request)); }
  void cancel(RequestId id) override { leader_->cancel(id); }

 private:
  // Each uses the ones above it.
  std::unique_ptr<Backend> backend_;
  DeviceInfo device_;
  SingleRank communicator_;
  std::unique_ptr<ModelShard> shard_;
  std::optional<Leader> leader_;
};

}  // namespace

Result<std::unique_ptr<WorkerEngine>> WorkerEngine::open(std::string_view device) {
  LS_ASSIGN(auto backend, open_device(device));
  return std::make_unique<SingleRankEngine>(std::move(backend));
}

}  // namespace lockstep
