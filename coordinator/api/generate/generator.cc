#include "coordinator/api/generate/generator.h"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "checkpoint/fingerprint.h"
#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/limits.h"

namespace lockstep {
namespace {

// Several even on a small host, so that short prompts need not wait behind a long one.
int pool_threads() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 2, 4, 16);
}

uint64_t entropy() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

Failure not_ready(std::string_view phase) {
  return unavailable("the server is not ready: {}", phase);
}

}  // namespace

Generator::Generator(Dispatcher& dispatcher, std::string model_name, MetricsOptions metrics)
    : dispatcher_(dispatcher),
      model_name_(std::move(model_name)),
      metrics_(model_name_, std::move(metrics)),
      random_(entropy()),
      pool_(pool_threads()) {}

Generator::~Generator() {
  std::unique_lock lock(mutex_);
  closed_.wait(lock, [&] { return open_.empty(); });
}

void Generator::set_model(ServedModel model) {
  if (model.tokenizer()) {
    dispatcher_.use_vocabulary(std::make_shared<const TokenBytes>(model.grammar_tokens()));
  }
  auto shared = std::make_shared<const ServedModel>(std::move(model));
  const std::lock_guard lock(mutex_);
  model_ = std::move(shared);
}

ClusterView Generator::view() const {
  const std::lock_guard in_order(view_mutex_);
  ClusterView cluster = dispatcher_.view();
  std::unique_lock lock(mutex_);
  if (draining_ || (cluster.ready && !model_)) {
    cluster.ready = false;
    cluster.phase = draining_ ? "draining" : "loading the tokenizer";
  }
  lock.unlock();
  if (observer_) observer_(cluster.ready);
  return cluster;
}

void Generator::observe_readiness(std::function<void(bool)> observer) {
  const std::lock_guard lock(view_mutex_);
  observer_ = std::move(observer);
}

std::string Generator::render_metrics() const {
  const ClusterView cluster = view();
  std::unique_lock lock(mutex_);
  const auto open_requests = static_cast<int>(open_.size());
  lock.unlock();
  return metrics_.render(cluster, dispatcher_.expert_totals(), open_requests);
}

Result<Serving> Generator::serving(std::string_view name) const {
  if (!name.empty() && name != model_name_) {
    return not_found("the model \"{}\" does not exist; this server has \"{}\"",
                     shortened(name, 200), model_name_);
  }
  const ClusterView cluster = view();
  const std::lock_guard lock(mutex_);
  if (!model_ || cluster.max_model_len == 0) return not_ready(cluster.phase);
  return Serving{
      .model = model_,
      .max_model_len = cluster.max_model_len,
      .fingerprint = fmt::format("lockstep-{}-{}-{}-{}-{:08x}", cluster.build,
                                 cluster.device_family, cluster.arithmetic,
                                 answering_part(cluster.checkpoint), model_->digest() >> 32)};
}

std::shared_ptr<Generation> Generator::start(size_t bytes, Reader read, Generation::Wake wake,
                                             std::string id) {
  if (id.empty()) id = fmt::format("req-{:014x}{:014x}", draw_number(), draw_number());
  std::shared_ptr<Generation> generation = open(wake, id);
  if (!generation) {
    generation = std::make_shared<Generation>(dispatcher_, metrics_, std::move(wake), id);
    generation->fail(not_ready("draining").value());
    return generation;
  }
  // The task holds the generation only briefly, so that a client who leaves cancels it.
  auto task = [this, read = std::move(read), weak = std::weak_ptr(generation)] {
    if (const auto waiting = weak.lock(); !waiting || waiting->ended()) return;
    Result<GenerationPlan> plan = prepare(read);
    if (const auto prepared = weak.lock()) {
      plan ? prepared->begin(std::move(*plan)) : prepared->fail(plan.error());
    }
  };
  if (const Status queued = enqueue(bytes, std::move(task)); !queued) {
    generation->fail(queued.error());
  }
  return generation;
}

// Null when draining, and `wake` is then left as it is.
std::shared_ptr<Generation> Generator::open(Generation::Wake& wake, const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (draining_) return nullptr;
  const uint64_t key = ++opened_;
  const auto close = [this, key](Generation* generation) {
    delete generation;
    const std::lock_guard closing(mutex_);
    open_.erase(key);
    if (open_.empty()) closed_.notify_all();
  };
  std::shared_ptr<Generation> generation(new Generation(dispatcher_, metrics_, std::move(wake), id),
                                         close);
  open_.emplace(key, generation);
  return generation;
}

Result<GenerationPlan> Generator::prepare(const Reader& read) {
  LS_ASSIGN(GenerationRequest request, read());
  LS_ASSIGN(Serving served, serving(request.model));
  return plan_generation(std::move(request), std::move(served), draw_number());
}

Status Generator::enqueue(size_t bytes, std::function<void()> task) {
  // The fixed part bounds the number of tasks.
  const size_t weight = bytes + 4096;
  {
    const std::lock_guard lock(mutex_);
    if (backlog_bytes_ + weight > kMaxBacklogBytes) {
      return exhausted("too many requests are waiting to be tokenized; try again later");
    }
    backlog_bytes_ += weight;
  }
  pool_.post([this, weight, task = std::move(task)] {
    task();
    const std::lock_guard lock(mutex_);
    backlog_bytes_ -= weight;
  });
  return {};
}

void Generator::refuse_new_requests() {
  const std::lock_guard lock(mutex_);
  draining_ = true;
}

bool Generator::wait_for_open_requests(std::chrono::milliseconds patience) {
  // A deadline of milliseconds::max() would overflow the clock.
  patience = std::min<std::chrono::milliseconds>(patience, std::chrono::years(1));
  std::unique_lock lock(mutex_);
  return closed_.wait_for(lock, patience, [&] { return open_.empty(); });
}

void Generator::fail_open_requests(const Error& error) {
  std::vector<std::weak_ptr<Generation>> generations;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, weak] : open_) generations.push_back(weak);
  }
  for (const auto& weak : generations) {
    if (const auto generation = weak.lock()) generation->fail(error);
  }
}

uint64_t Generator::draw_number() {
  const std::lock_guard lock(mutex_);
  return random_() >> 11;
}

}  // namespace lockstep
