#include "bench/relay/paced_engine.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "checkpoint/config.h"

namespace lockstep {
namespace {

using Step = std::atomic<std::chrono::microseconds>;

constexpr int kLeastContext = 1 << 18;  // for the longest prompts that are timed

class PacedRank final : public Rank {
 public:
  PacedRank(const ModelSpec& spec, const Step& step) : spec_(spec), step_(step) {}
  ~PacedRank() override { aborted_ = true; }

  std::string address() const override { return ""; }

  Result<EngineInfo> start(std::span<const std::string>, Listener listener) override {
    thread_ = std::jthread([this, listener] { run(listener); });
    return EngineInfo{.max_model_len = std::max(spec_.max_positions, kLeastContext)};
  }

  void abort() override { aborted_ = true; }

  void submit(Request request, std::shared_ptr<const TokenBytes>) override {
    const std::lock_guard lock(mutex_);
    if (request.max_tokens > 1) {
      requests_.insert(request.id);
    } else {
      brief_.push_back(request.id);
      has_brief_.notify_one();
    }
  }

  void cancel(RequestId id) override {
    const std::lock_guard lock(mutex_);
    requests_.erase(id);
  }

  int64_t progress() const override { return steps_; }

 private:
  // A late step is never made up for, since a burst would let the coordinator merge its tokens.
  void run(const Listener& listener) {
    for (auto next = std::chrono::steady_clock::now(); !aborted_;) {
      listener.on_report(take_step());
      next = std::max(next + step_.load(), std::chrono::steady_clock::now());
      while (auto report = answer_brief(next)) listener.on_report(std::move(*report));
    }
  }

  // Unset once `until` has come.
  std::optional<EngineReport> answer_brief(std::chrono::steady_clock::time_point until) {
    std::unique_lock lock(mutex_);
    if (!has_brief_.wait_until(lock, until, [&] { return !brief_.empty(); })) return std::nullopt;
    EngineReport report{.stats = {.running = static_cast<int>(requests_.size()), .steps = steps_}};
    for (const RequestId id : std::exchange(brief_, {})) {
      report.updates.push_back({.id = id, .output = {{.id = draw()}}, .finish = Finish::kLength});
    }
    return report;
  }

  TokenId draw() { return static_cast<TokenId>(random_() % spec_.vocab_size); }

  EngineReport take_step() {
    const std::lock_guard lock(mutex_);
    EngineReport report{
        .stats = {.running = static_cast<int>(requests_.size()), .steps = ++steps_}};
    for (const RequestId id : requests_) {
      report.updates.push_back({.id = id, .output = {{.id = draw()}}});
    }
    return report;
  }

  const ModelSpec& spec_;
  const Step& step_;
  std::minstd_rand random_;
  std::mutex mutex_;
  std::set<RequestId> requests_;
  std::vector<RequestId> brief_;  // those for one token
  std::condition_variable has_brief_;
  std::atomic<int64_t> steps_ = 0;
  std::atomic<bool> aborted_ = false;
  std::jthread thread_;
};

class PacedEngine final : public Engine {
 public:
  explicit PacedEngine(const Step& step) : step_(step) {}

  DeviceInfo device() const override { return paced_device(); }

  Result<std::string> load(const std::filesystem::path& folder, const EngineOptions&,
                           const ModelPart&) override {
    LS_ASSIGN(spec_, read_model_spec(folder));
    return "no weights";
  }

  Result<std::unique_ptr<Rank>> join() override {
    return std::make_unique<PacedRank>(spec_, step_);
  }

 private:
  const Step& step_;
  ModelSpec spec_;
};

}  // namespace

DeviceInfo paced_device() { return {"stand-in", "stand-in", int64_t{1} << 44, "0"}; }

std::unique_ptr<Engine> make_paced_engine(const Step& step) {
  return std::make_unique<PacedEngine>(step);
}

}  // namespace lockstep
