#include "worker/model/decoder.h"

#include <algorithm>

#include "base/engine_sizes.h"
#include "worker/model/linear.h"
#include "worker/model/mixer.h"
#include "worker/model/mixture.h"

namespace lockstep {
namespace {

int width_of(std::span<const Range> parts) { return static_cast<int>(parts.back().end); }

Result<std::unique_ptr<Mixer>> mixer_of(const MixerSetup& setup, Arena& arena) {
  if (setup.spec.recurrent) return recurrent_mixer(setup, arena);
  if (setup.spec.pooled) return pooled_mixer(setup, arena);
  return setup.spec.latent ? latent_mixer(setup, arena) : key_value_mixer(setup, arena);
}

}  // namespace

Decoder::Decoder(const ModelSpec& spec, Slice slice, DecoderWeights weights, Backend& backend,
                 Communicators communicators)
    : spec_(spec),
      slice_(std::move(slice)),
      weights_(std::move(weights)),
      backend_(backend),
      communicators_(communicators),
      residual_(spec, backend) {
  for (int rank = 0; rank < slice_.ranks(); ++rank) {
    head_columns_.push_back(mixed_columns(spec, slice_.layout.heads[rank]));
    nomination_columns_.push_back(Range{rank, rank + 1}.scaled(2));
  }
}

Decoder::~Decoder() = default;

Status Decoder::reserve(const Sizes& sizes, Arena& arena) {
  const auto [max_tokens, max_sequences, max_rows, context] = sizes;
  const DType type = backend_.traits().activations;
  const int hidden = spec_.hidden_size;
  int gate_up = 0;
  int activated = 0;
  for (const BlockWeights& block : weights_.blocks) {
    if (!block.mlp) continue;
    const ShardLayout& layout = slice_.layout;
    gate_up = std::max(gate_up, outputs_of(block.mlp->gate_up));
    activated = std::max(
        activated, width_of(block.mixture ? layout.shared_intermediate : layout.intermediate));
  }
  LS_ASSIGN(x_, arena.aligned(type, max_tokens, hidden));
  LS_TRY(residual_.reserve(x_, arena));
  const MixerSetup setup{spec_, slice_, weights_, backend_, max_tokens, max_sequences, context};
  LS_ASSIGN(mixer_, mixer_of(setup, arena));
  LS_ASSIGN(attended_, arena.aligned(type, max_tokens, width_of(head_columns_)));
  LS_ASSIGN(gate_up_, arena.aligned(type, max_tokens, gate_up));
  LS_ASSIGN(activated_, arena.aligned(type, max_tokens, activated));
  LS_ASSIGN(last_, arena.aligned(type, max_rows, hidden));
  const int vocab = weights_.embedding.rows;
  LS_ASSIGN(const Tensor halves, arena.aligned(DType::kF32, round_up(max_rows, 2), vocab));
  logits_ = halves.first_rows(max_rows);
  adjusted_ = halves.slice_rows({halves.rows / 2, halves.rows});
  const int64_t seats = std::min(max_rows, kMaxTallySeats);
  LS_ASSIGN(tallies_.data, arena.array<uint32_t>(seats * vocab));
  tallies_.vocab = vocab;
  LS_ASSIGN(nominations_, arena.aligned(DType::kF32, max_rows, width_of(nomination_columns_)));
  if (predicts()) {
    LS_ASSIGN(joined_, arena.aligned(type, max_tokens, 2 * hidden));
    LS_ASSIGN(unused_scores_, arena.array<DrawScores>(max_rows));
  }
  return spec_.experts ? reserve_mixture(max_tokens, arena) : Status();
}

Status Decoder::reserve_mixture(int max_tokens, Arena& arena) {
  const MixtureSetup setup{spec_, slice_, weights_, backend_, communicators_, max_tokens};
  const auto make = slice_.parallelism.expert > 1 ? dispatching_mixture : local_mixture;
  LS_ASSIGN(mixture_, make(setup, arena));
  if (spec_.experts.value().shared_intermediate_size > 0) {
    LS_ASSIGN(shared_, arena.aligned(x_.dtype, max_tokens, x_.columns));
  }

  for (int layer = 0; layer < std::ssize(spec_.layers); ++layer) {
    if (spec_.layers[layer].routed) counters_.layers.push_back(layer);
  }
  counters_.experts = slice_.own_experts().experts;
  LS_ASSIGN(counters_.data, arena.array<ExpertLoad>(counters_.count()));
  const std::vector<ExpertLoad> zeros(counters_.count());
  backend_.copy(counters_.data, zeros.data(), counters_.count() * int64_t{sizeof(ExpertLoad)});
  return backend_.finish();
}

bool Decoder::can_record() const {
  return communicators_.replica.capturable() && communicators_.attention.capturable() &&
         communicators_.expert_sharers.capturable();
}

Range Decoder::main_layers() const { return {0, std::ssize(spec_.layers) - (predicts() ? 1 : 0)}; }

void Decoder::forward(const Step& step, const Caches& caches) const {
  if (step.tokens == 0) return assist(main_layers(), step);
  backend_.run(Embed{weights_.embedding, step.ids, step.fed, residual_.entry(step.tokens)});
  run_layers(main_layers(), weights_.final_norm, step, caches);
}

void Decoder::propose(const Step& step, const Caches& caches, const TokenId* drawn,
                      TokenId* proposals) const {
  const Range layer{main_layers().end, std::ssize(spec_.layers)};
  if (step.tokens == 0) return assist(layer, step);
  const PredictorWeights& weights = weights_.predictor.value();
  const Tensor residual = residual_.entry(step.tokens);
  const Tensor joined = joined_.first_rows(step.tokens);
  const auto join = [&](int half, Tensor x, const float* weight) {
    backend_.run(AddNorm{.residual = x,
                         .weight = weight,
                         .epsilon = spec_.norm_epsilon,
                         .out = joined.slice_columns(Range{half, half + 1}.scaled(x.columns))});
  };
  backend_.run(Embed{weights_.embedding, step.next_ids, drawn, residual});
  join(0, residual, weights.embedding_norm);
  join(1, x_.first_rows(step.tokens), weights.hidden_norm);
  run_linear(backend_, weights.projection, MatmulRole::kQkv, joined,
             residual.slice_columns(slice_.layout.hidden[slice_.rank]));
  communicators_.attention.all_gather(residual, slice_.layout.hidden);
  run_layers(layer, weights.final_norm, step, caches);

  Step ahead = step;
  ahead.draw_rules = step.proposal_rules;
  for (int first = 0; first < step.draws; first += logits_.rows) {
    draw(ahead, first, std::min(logits_.rows, step.draws - first), proposals, unused_scores_);
  }
}

void Decoder::assist(Range layers, const Step& step) const {
  for (auto layer = static_cast<int>(layers.begin); layer < layers.end; ++layer) {
    if (spec_.layers[layer].routed) mixture_->assist(routed_layer(layer), step);
  }
}

void Decoder::run_layers(Range layers, const float* final_norm, const Step& step,
                         const Caches& caches) const {
  const Tensor x = x_.first_rows(step.tokens);
  const auto opening = [&](int64_t layer) {
    if (layer == layers.end)
      return Junction{StreamStage::kLast, weights_.final_streams, final_norm};
    const BlockWeights& block = weights_.blocks[layer];
    return Junction{layer == layers.begin ? StreamStage::kFirst : StreamStage::kBetween,
                    block.attention_streams, block.attention_norm};
  };
  backend_.run(residual_.join(opening(layers.begin), step));
  for (auto layer = static_cast<int>(layers.begin); layer < layers.end; ++layer) {
    const BlockWeights& block = weights_.blocks[layer];
    const Junction middle{StreamStage::kBetween, block.mlp_streams, block.mlp_norm};
    const Junction next = opening(layer + 1);
    attention(layer, step, caches, x);
    if (block.mixture) {
      const RoutedLayer routed = routed_layer(layer);
      const std::optional<AddNorm> fused = residual_.as_one_op(next, step);
      mixture_->route(routed, step, residual_.join(middle, step));
      mixture_->apply(routed, step, block.mlp ? shared_expert(*block.mlp, x) : Tensor(), x, fused);
      if (fused) continue;
    } else if (block.mlp) {
      backend_.run(residual_.join(middle, step));
      mlp(*block.mlp, x);
    }
    backend_.run(residual_.join(next, step));
  }
}

RoutedLayer Decoder::routed_layer(int layer) const {
  const auto index = std::ranges::lower_bound(counters_.layers, layer) - counters_.layers.begin();
  return {weights_.blocks[layer].mixture.value(),
          counters_.data + index * counters_.experts.size()};
}

void Decoder::draw(const Step& step, TokenId* ids, DrawScores* scores) const {
  for (int first = 0; first < step.draws; first += logits_.rows) {
    draw(step, first, std::min(logits_.rows, step.draws - first), ids, scores + first);
  }
}

void Decoder::draw(const Step& step, int first, int count, TokenId* ids, DrawScores* scores) const {
  if (step.plain_greedy) return elect(gather_for_head(step, first, count), ids + first);
  project(step, first, count);
  backend_.run(Sample{logits_.first_rows(count), step.draw_rules + first, ids + first, scores});
}

void Decoder::project(const Step& step) const {
  project(step, 0, std::min(adjusted_.rows, step.draws));
}

void Decoder::draw(const Step& step, const AdjustLogits& rules, TokenId* ids,
                   DrawScores* scores) const {
  for (int first = 0; first < step.draws; first += adjusted_.rows) {
    const int count = std::min(adjusted_.rows, step.draws - first);
    if (first > 0) project(step, first, count);
    AdjustLogits turn = rules;
    turn.rules += first;
    turn.logits = logits_.first_rows(count);
    turn.out = adjusted_.first_rows(count);
    backend_.run(turn);
    backend_.run(
        Sample{turn.logits, step.draw_rules + first, ids + first, scores + first, turn.out});
  }
}

Matmul Decoder::gather_for_head(const Step& step, int first, int count) const {
  const Tensor last = last_.first_rows(count);
  const Tensor own = logits_.first_rows(count).slice_columns(slice_.layout.vocab[slice_.rank]);
  backend_.run(GatherRows{.x = x_, .rows = step.draw_rows + first, .out = last});
  return pair_from(weights_.head, 0, MatmulRole::kHead, last, own);
}

void Decoder::project(const Step& step, int first, int count) const {
  backend_.run(gather_for_head(step, first, count));
  communicators_.attention.all_gather(logits_.first_rows(count), slice_.layout.vocab);
}

void Decoder::elect(const Matmul& head, TokenId* ids) const {
  const Tensor nominations = nominations_.first_rows(head.x.rows);
  backend_.run(
      NominatingMatmul{.product = head,
                       .first_id = static_cast<TokenId>(slice_.layout.vocab[slice_.rank].begin),
                       .out = nominations.slice_columns(nomination_columns_[slice_.rank])});
  communicators_.attention.all_gather(nominations, nomination_columns_);
  backend_.run(Elect{nominations, ids});
}

void Decoder::attention(int layer, const Step& step, const Caches& caches, Tensor x) const {
  const AttentionWeights& weights = weights_.blocks[layer].attention;
  const Tensor attended = attended_.first_rows(x.rows);
  const ConstTensor rotations =
      spec_.layers[layer].pooling > 0 ? caches.pooled_rotations : caches.rotations;
  mixer_->mix({layer, weights, caches.layers[layer], rotations}, step, x,
              attended.slice_columns(head_columns_[slice_.rank]));
  close(weights.output, MatmulRole::kAttentionOutput, attended, head_columns_, x);
}

void Decoder::mlp(const MlpWeights& weights, Tensor x) const {
  const std::span<const Range> columns = slice_.layout.intermediate;
  close(weights.down, MatmulRole::kDown, activate(weights, columns, x), columns, x);
}

Tensor Decoder::shared_expert(const MlpWeights& weights, ConstTensor x) const {
  const Tensor activated = activate(weights, slice_.layout.shared_intermediate, x);
  const Tensor out = shared_.first_rows(x.rows);
  communicators_.attention.all_gather(activated, slice_.layout.shared_intermediate);
  run_linear(backend_, weights.down, MatmulRole::kDown, activated,
             out.slice_columns(slice_.layout.hidden[slice_.rank]));
  return out;
}

Tensor Decoder::activate(const MlpWeights& weights, std::span<const Range> columns,
                         ConstTensor x) const {
  const Tensor gate_up =
      gate_up_.first_rows(x.rows).slice_columns({0, outputs_of(weights.gate_up)});
  const Tensor activated = activated_.first_rows(x.rows).slice_columns({0, width_of(columns)});
  const Tensor own = activated.slice_columns(columns[slice_.rank]);
  if (weights.gate_up.bias) {
    run_linear(backend_, weights.gate_up, MatmulRole::kGateUp, x, gate_up);
    backend_.run(SwiGlu{gate_up, own, spec_.gating});
  } else {
    backend_.run(GatedMatmul{pair_from(weights.gate_up, 0, MatmulRole::kGateUp, x, gate_up), own,
                             spec_.gating});
  }
  return activated;
}

void Decoder::close(const LinearWeights& weights, MatmulRole role, Tensor x,
                    std::span<const Range> columns, Tensor out) const {
  if (slice_.split == Split::kOutputs) {
    communicators_.attention.all_gather(x, columns);
    run_linear(backend_, weights, role, x, out.slice_columns(slice_.layout.hidden[slice_.rank]));
    communicators_.attention.all_gather(out, slice_.layout.hidden);
  } else {
    backend_.run(pair_from(weights, 0, role, x.slice_columns(columns[slice_.rank]), out));
    communicators_.attention.all_reduce(out);
    if (weights.bias) backend_.run(AddBias{.x = out, .bias = weights.bias});
  }
}

}  // namespace lockstep
