#include "worker/model/expert_router.h"
#include "worker/model/held_experts.h"
#include "worker/model/mixture.h"

namespace lockstep {
namespace {

// Every rank routes all tokens alike, and makes some columns of every expert's output.
class LocalMixture final : public Mixture {
 public:
  explicit LocalMixture(const MixtureSetup& setup)
      : slice_(setup.slice),
        backend_(setup.backend),
        ranks_(setup.communicators.attention),
        router_(setup.spec.experts.value().routing),
        experts_(setup) {
    for (const ExpertShard& shard : slice_.experts) columns_.push_back(shard.hidden);
  }

  Status reserve(const MixtureSetup& setup, Arena& arena) {
    LS_TRY(router_.reserve(setup.max_tokens, arena));
    return experts_.reserve(setup.weights, arena);
  }

  void route(const RoutedLayer& layer, const Step& step, const AddNorm& norm) override {
    const ChooseExperts choose = router_.choose(layer.weights, step, {0, step.tokens});
    backend_.run(RouteTokens{.norm = norm,
                             .router = router_.logits(layer.weights, norm.out),
                             .choose = choose,
                             .group = {experts_.batch(choose.out), layer.loads}});
  }

  void apply(const RoutedLayer& layer, const Step& step, Tensor shared, Tensor x,
             const std::optional<AddNorm>& norm) override {
    const Range own = columns_[slice_.rank];
    const ExpertChoices choices = router_.choices({0, step.tokens});
    if (shared && columns_ != slice_.layout.hidden) ranks_.all_gather(shared, slice_.layout.hidden);
    const CombineExperts combine{
        .choices = choices,
        .outputs = experts_.multiply(layer.weights, experts_.batch(choices), x, choices.count()),
        .shared = shared ? shared.slice_columns(own) : shared,
        .out = x.slice_columns(own)};
    if (norm && slice_.ranks() == 1) return backend_.run(CombineNorm{combine, *norm});
    backend_.run(combine);
    ranks_.all_gather(x, columns_);
    if (norm) backend_.run(*norm);
  }

  // There is no other group.
  void assist(const RoutedLayer&, const Step&) override {}

 private:
  const Slice& slice_;
  Backend& backend_;
  Communicator& ranks_;
  std::vector<Range> columns_;  // of each rank
  ExpertRouter router_;
  HeldExperts experts_;
};

}  // namespace

Result<std::unique_ptr<Mixture>> local_mixture(const MixtureSetup& setup, Arena& arena) {
  auto mixture = std::make_unique<LocalMixture>(setup);
  LS_TRY(mixture->reserve(setup, arena));
  return mixture;
}

}  // namespace lockstep
