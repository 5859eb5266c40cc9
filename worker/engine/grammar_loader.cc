#include "worker/engine/grammar_loader.h"

#include <utility>

#include "grammar/matcher.h"

namespace lockstep {
namespace {

class GrammarFilter final : public TokenFilter {
 public:
  explicit GrammarFilter(grammar::Matcher matcher) : matcher_(std::move(matcher)) {}

  bool accept(TokenId token) override { return matcher_.accept(token); }
  Status fill(std::span<uint32_t> mask) override { return matcher_.fill(mask); }
  bool finished() override { return matcher_.finished(); }
  bool suppose(TokenId token) override { return matcher_.suppose(token); }
  void settle(int count) override { matcher_.settle(count); }
  bool worth_supposing() const override { return matcher_.worth_supposing(); }

 private:
  grammar::Matcher matcher_;
};

Result<std::unique_ptr<TokenFilter>> filter_for(const Request& request,
                                                std::shared_ptr<const grammar::Compiled> compiled) {
  grammar::Matcher matcher(std::move(compiled), request.stop_ids);
  for (size_t i = 0; i < request.output.size(); ++i) {
    if (!matcher.accept(request.output[i])) {
      return invalid("output[{}] does not follow the grammar", i);
    }
  }
  return std::make_unique<GrammarFilter>(std::move(matcher));
}

}  // namespace

GrammarLoader::GrammarLoader(int vocab_size, std::function<void()> on_outcome)
    : vocab_size_(vocab_size), on_outcome_(std::move(on_outcome)) {}

GrammarLoader::~GrammarLoader() = default;

// A new request whose grammar is compiled already does not queue behind those that are not.
void GrammarLoader::add(Request request, std::shared_ptr<const TokenBytes> vocabulary) {
  const std::lock_guard lock(mutex_);
  if (vocabulary == vocabulary_ && request.output.empty()) {
    if (auto compiled = compiler_->find(request.grammar)) {
      auto filter = filter_for(request, std::move(compiled));
      outcomes_.push_back({std::move(request), std::move(filter)});
      return;
    }
  }
  queue_.push_back({std::move(request), std::move(vocabulary)});
  queued_.notify_one();
  if (thread_.joinable()) return;
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

void GrammarLoader::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  const auto is_it = [id](const auto& held) { return held.request.id == id; };
  std::erase_if(queue_, is_it);
  std::erase_if(outcomes_, is_it);
  if (loading_ == id) loading_.reset();
}

std::vector<GrammarLoader::Outcome> GrammarLoader::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(outcomes_, {});
}

int GrammarLoader::size() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(queue_.size() + outcomes_.size()) + (loading_ ? 1 : 0);
}

void GrammarLoader::work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    queued_.wait(lock, stop, [this] { return !queue_.empty(); });
    if (stop.stop_requested()) return;
    Job job = std::move(queue_.front());
    queue_.pop_front();
    loading_ = job.request.id;
    lock.unlock();

    auto filter = load(job);
    lock.lock();
    if (!std::exchange(loading_, std::nullopt)) continue;
    outcomes_.push_back({std::move(job.request), std::move(filter)});
    lock.unlock();
    on_outcome_();
  }
}

Result<std::unique_ptr<TokenFilter>> GrammarLoader::load(const Job& job) {
  if (job.vocabulary != vocabulary_) {
    auto compiler = std::make_unique<grammar::Compiler>(*job.vocabulary, vocab_size_);
    const std::lock_guard lock(mutex_);
    vocabulary_ = job.vocabulary;
    compiler_.swap(compiler);
  }
  LS_ASSIGN(auto compiled, compiler_->compile(job.request.grammar));
  return filter_for(job.request, std::move(compiled));
}

}  // namespace lockstep
