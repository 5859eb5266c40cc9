#pragma once

#include <memory>
#include <span>
#include <vector>

#include "worker/model/caches.h"
#include "worker/model/communicators.h"
#include "worker/model/expert_counters.h"
#include "worker/model/residual.h"
#include "worker/model/step.h"
#include "worker/model/weights.h"

namespace lockstep {

class Mixer;
class Mixture;
struct RoutedLayer;

// One rank's share of a decoder-only transformer.
class Decoder {
 public:
  Decoder(const ModelSpec& spec, Slice slice, DecoderWeights weights, Backend& backend,
          Communicators communicators);
  ~Decoder();

  // The most that reserve() makes room for. They are the same on every rank.
  struct Sizes {
    int tokens = 0;     // of an attention group in a step
    int sequences = 0;  // likewise
    int logit_rows = 0;
    int context = 0;
  };

  Status reserve(const Sizes& sizes, Arena& arena);

  // Runs the step's tokens through every layer. A rank whose group has no tokens must call it too,
  // with only Step::replica_tokens and Step::recorded set, since its experts serve the others.
  // Unless the step is recorded, it may wait for the device; an abort ends that wait.
  void forward(const Step& step, const Caches& caches) const;

  // Draws the tokens that follow the last forward(), in turns if they are many. Every rank of the
  // attention group gets the same ids and scores.
  void draw(const Step& step, TokenId* ids, DrawScores* scores) const;

  // draw() in two halves, for a step with rules. project() makes the first turn's logits, and needs
  // no masks. The logits and the output of `rules` are filled in for each turn.
  void project(const Step& step) const;
  void draw(const Step& step, const AdjustLogits& rules, TokenId* ids, DrawScores* scores) const;

  bool predicts() const { return lockstep::predicts(spec_); }

  // Runs the step's tokens through the predictor, which must see every step, after its draw(). It
  // guesses, for each draw, the token after the one `drawn`. As with forward(), every rank of the
  // replica must call it, and it may wait for the others.
  void propose(const Step& step, const Caches& caches, const TokenId* drawn,
               TokenId* proposals) const;

  // Whether Backend::record() can hold a Step that is marked as recorded, whatever its sizes. All
  // ranks agree. When one replays such a step, all must, with the same Step::replica_tokens.
  bool can_record() const;

  // After reserve().
  const ExpertCounters& expert_counters() const { return counters_; }
  Tallies tallies() const { return tallies_; }  // Sizes::logit_rows seats, up to kMaxTallySeats

 private:
  Range main_layers() const;
  // These two are for consecutive layers. The first starts from the residual's entry, and leaves
  // its result in x_, normalised by `final_norm`. The second is its part in a group that has no
  // tokens.
  void run_layers(Range layers, const float* final_norm, const Step& step,
                  const Caches& caches) const;
  void assist(Range layers, const Step& step) const;

  // These two rewrite x.
  void attention(int layer, const Step& step, const Caches& caches, Tensor x) const;
  void mlp(const MlpWeights& weights, Tensor x) const;

  RoutedLayer routed_layer(int layer) const;
  // Rank r makes columns[r] of the result.
  Tensor activate(const MlpWeights& weights, std::span<const Range> columns, ConstTensor x) const;
  // Each rank makes its ShardLayout::hidden columns of the result.
  Tensor shared_expert(const MlpWeights& weights, ConstTensor x) const;
  // Rank r has made columns[r] of `x`. Every rank gets the whole product.
  void close(const LinearWeights& weights, MatmulRole role, Tensor x,
             std::span<const Range> columns, Tensor out) const;
  // These three are for a turn of `count` draws from `first`. `scores` starts at that turn.
  void draw(const Step& step, int first, int count, TokenId* ids, DrawScores* scores) const;
  Matmul gather_for_head(const Step& step, int first, int count) const;
  void project(const Step& step, int first, int count) const;
  void elect(const Matmul& head, TokenId* ids) const;
  Status reserve_mixture(int max_tokens, Arena& arena);

  ModelSpec spec_;
  Slice slice_;
  std::vector<Range> head_columns_, nomination_columns_;
  DecoderWeights weights_;
  Backend& backend_;
  Communicators communicators_;
  std::unique_ptr<Mixer> mixer_;
  std::unique_ptr<Mixture> mixture_;  // null in a dense model
  ExpertCounters counters_;

  Residual residual_;
  Tensor x_, attended_, gate_up_, activated_, shared_;
  Tensor last_, logits_, nominations_;
  // The second half of logits_, so a step with rules takes turns of half the size.
  Tensor adjusted_;
  Tallies tallies_;
  Tensor joined_;                        // a predictor's input
  DrawScores* unused_scores_ = nullptr;  // of a turn of its draws
};

}  // namespace lockstep
