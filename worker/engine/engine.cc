#include "worker/engine/engine.h"

#include "base/byte_size.h"
#include "checkpoint/config.h"
#include "checkpoint/fingerprint.h"
#include "system/log.h"
#include "worker/engine/open_device.h"
#include "worker/engine/replica_rank.h"

namespace lockstep {
namespace {

class DeviceEngine final : public Engine {
 public:
  explicit DeviceEngine(std::unique_ptr<Backend> backend)
      : backend_(std::move(backend)), device_(backend_->device()) {
    metrics_.set_device(device_, !backend_->traits().asynchronous);
  }

  DeviceInfo device() const override { return device_; }
  std::string metrics_text() const override { return metrics_.render(); }

  Result<std::string> load(const std::filesystem::path& model, const EngineOptions& options,
                           const ModelPart& part) override {
    model_.reset();
    metrics_.set_weight_bytes(0);
    const bool dummy = options.load_format == LoadFormat::kDummy;
    LS_ASSIGN(ModelSpec spec, read_model_spec(model));
    LS_ASSIGN(spec, with_options(std::move(spec), options));
    std::unique_ptr<Checkpoint> checkpoint;
    if (!dummy) {
      LS_ASSIGN(checkpoint, open_checkpoint(model, spec));
      spec = with_stored_types(std::move(spec), *checkpoint);
    }
    LS_ASSIGN(spec, with_quantization(std::move(spec), options.quantization));
    LS_ASSIGN(std::string fingerprint, fingerprint_of(spec, checkpoint.get()));
    LS_ASSIGN(const auto source, dummy ? dummy_weights(*backend_)
                                       : checkpoint_weights(*backend_, std::move(checkpoint)));
    LS_ASSIGN(model_, load_model(spec, *source, options, *backend_, part));
    metrics_.set_weight_bytes(model_->memory->bytes());
    log_info("loaded {} of {}{} weights on {}, as rank {} of {}", ByteSize{model_->memory->bytes()},
             dummy ? "random " : "", spec.model_type, device_.name, part.rank,
             part.parallelism.ranks());
    return fingerprint;
  }

  Result<std::unique_ptr<Rank>> join() override {
    LS_CHECK(model_.has_value());
    LS_TRY(backend_->finish());  // a device that failed in an earlier replica joins no other
    return open_rank(*model_, *backend_, metrics_);
  }

 private:
  std::unique_ptr<Backend> backend_;
  DeviceInfo device_;
  WorkerMetrics metrics_;
  std::optional<LoadedModel> model_;
};

}  // namespace

Result<std::unique_ptr<Engine>> Engine::open(std::string_view device, int cpu_threads) {
  LS_ASSIGN(auto backend, open_device(device, cpu_threads));
  return std::make_unique<DeviceEngine>(std::move(backend));
}

}  // namespace lockstep
