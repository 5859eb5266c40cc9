#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/request.h"
#include "worker/schedule/token_filter.h"

namespace lockstep {

namespace grammar {
class Compiler;
}  // namespace grammar

// Holds requests while their grammars are compiled and their earlier output is matched, so that
// neither holds up a step. It has a thread for that from the first request on. One thread uses it.
class GrammarLoader {
 public:
  struct Outcome {
    Request request;
    Result<std::unique_ptr<TokenFilter>> filter;
  };

  // `on_outcome` is called on the loader's thread when that has left something for take().
  GrammarLoader(int vocab_size, std::function<void()> on_outcome);
  // Waits for a compilation that has begun.
  ~GrammarLoader();

  // The request is valid and has a grammar, and `vocabulary` is not null. The outcome may be there
  // at once.
  void add(Request request, std::shared_ptr<const TokenBytes> vocabulary);
  // The request gets no outcome. An unknown id is ignored.
  void cancel(RequestId id);
  std::vector<Outcome> take();

  // Requests that have been added, and neither taken nor cancelled.
  int size() const;

 private:
  struct Job {
    Request request;
    std::shared_ptr<const TokenBytes> vocabulary;
  };

  void work(const std::stop_token& stop);
  Result<std::unique_ptr<TokenFilter>> load(const Job& job);

  const int vocab_size_;
  const std::function<void()> on_outcome_;

  mutable std::mutex mutex_;
  std::condition_variable_any queued_;
  std::deque<Job> queue_;
  std::optional<RequestId> loading_;  // unset if it is cancelled
  std::vector<Outcome> outcomes_;
  // Set together by thread_ alone, which may read them without the lock.
  std::shared_ptr<const TokenBytes> vocabulary_;
  std::unique_ptr<grammar::Compiler> compiler_;
  std::jthread thread_;
};

}  // namespace lockstep
