#include "worker/engine/worker_engine.h"

#include "worker/engine/engine.h"

namespace lockstep {
namespace {

class SingleRankEngine final : public WorkerEngine {
 public:
  explicit SingleRankEngine(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {}

  DeviceInfo device() const override { return engine_->device(); }

  Result<EngineInfo> load(const std::filesystem::path& folder, const EngineOptions& options,
                          Shard shard, Listener listener) override {
    LS_TRY(engine_->load(folder, options, shard, {}));
    LS_ASSIGN(rank_, engine_->join());
    return rank_->start({}, {std::move(listener.on_report), std::move(listener.on_failure)});
  }

  void submit(Request request) override { rank_->submit(std::move(request)); }
  void cancel(RequestId id) override { rank_->cancel(id); }

 private:
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Rank> rank_;
};

}  // namespace

Result<std::unique_ptr<WorkerEngine>> WorkerEngine::open(std::string_view device) {
  LS_ASSIGN(auto engine, Engine::open(device));
  return std::make_unique<SingleRankEngine>(std::move(engine));
}

}  // namespace lockstep
