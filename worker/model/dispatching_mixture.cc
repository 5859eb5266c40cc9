#include "worker/model/dispatch_rounds.h"
#include "worker/model/expert_router.h"
#include "worker/model/mixture.h"
#include "worker/model/token_dispatcher.h"

namespace lockstep {
namespace {

// Each rank routes and dispatches some of its group's tokens, and then the group gathers them.
class DispatchingMixture final : public Mixture {
 public:
  explicit DispatchingMixture(const MixtureSetup& setup)
      : slice_(setup.slice),
        backend_(setup.backend),
        group_(setup.communicators.attention),
        router_(setup.spec.experts.value().routing),
        dispatcher_(setup),
        no_tokens_{.dtype = backend_.traits().activations,
                   .columns = setup.spec.hidden_size,
                   .stride = setup.spec.hidden_size} {}

  Status reserve(const MixtureSetup& setup, Arena& arena) {
    LS_TRY(router_.reserve(ceil_div(setup.max_tokens, slice_.ranks()), arena));
    return dispatcher_.reserve(setup.weights, arena);
  }

  void route(const RoutedLayer& layer, const Step& step, const AddNorm& norm) override {
    const Range own = rounds_of(step).owned(slice_.replica_rank);
    backend_.run(norm);
    backend_.run(router_.logits(layer.weights, norm.out.slice_rows(own)));
    backend_.run(router_.choose(layer.weights, step, own));
  }

  void apply(const RoutedLayer& layer, const Step& step, Tensor shared, Tensor x,
             const std::optional<AddNorm>& norm) override {
    const DispatchRounds rounds = rounds_of(step);
    if (shared) group_.all_gather(shared, slice_.layout.hidden);
    dispatch(layer, rounds, shared, x);
    gather(rounds, x);
    if (norm) backend_.run(*norm);
  }

  void assist(const RoutedLayer& layer, const Step& step) override {
    dispatch(layer, rounds_of(step), {}, no_tokens_);
  }

 private:
  DispatchRounds rounds_of(const Step& step) const {
    LS_CHECK(step.replica_tokens.at(slice_.group()) == step.tokens);
    return {slice_.parallelism, step.replica_tokens, step.recorded, dispatcher_.batch_tokens()};
  }

  void dispatch(const RoutedLayer& layer, const DispatchRounds& rounds, Tensor shared, Tensor x) {
    const int64_t first = rounds.owned(slice_.replica_rank).begin;
    for (int index = 0; index < rounds.count(); ++index) {
      const Range own = rounds.owned(slice_.replica_rank, index);
      DispatchRound round{.counted = rounds.counted(),
                          .choices = router_.choices({own.begin - first, own.end - first}),
                          .shared = shared ? shared.slice_rows(own) : shared,
                          .x = x.slice_rows(own)};
      for (int rank = 0; rank < slice_.parallelism.ranks(); ++rank) {
        round.tokens.push_back(static_cast<int>(rounds.owned(rank, index).size()));
      }
      dispatcher_.run(layer, round);
    }
  }

  void gather(const DispatchRounds& rounds, Tensor x) const {
    if (slice_.ranks() == 1) return;
    const Tensor own = x.slice_rows(rounds.owned(slice_.replica_rank));
    std::vector<Send> sends;
    std::vector<Receive> receives;
    for (int peer = 0; peer < slice_.ranks(); ++peer) {
      if (peer == slice_.rank) continue;
      const Tensor theirs = x.slice_rows(rounds.owned(slice_.group() * slice_.ranks() + peer));
      sends.push_back({peer, own.data, own.rows * x.row_bytes()});
      receives.push_back({peer, theirs.data, theirs.rows * x.row_bytes()});
    }
    group_.exchange(sends, receives);
  }

  const Slice& slice_;
  Backend& backend_;
  Communicator& group_;
  ExpertRouter router_;
  TokenDispatcher dispatcher_;
  Tensor no_tokens_;
};

}  // namespace

Result<std::unique_ptr<Mixture>> dispatching_mixture(const MixtureSetup& setup, Arena& arena) {
  if (const int ranks = setup.slice.parallelism.ranks(); ranks > kMaxDispatchRanks) {
    return invalid("with --expert-parallel-size above 1 a replica has at most {} ranks, not {}",
                   kMaxDispatchRanks, ranks);
  }
  auto mixture = std::make_unique<DispatchingMixture>(setup);
  LS_TRY(mixture->reserve(setup, arena));
  return mixture;
}

}  // namespace lockstep
