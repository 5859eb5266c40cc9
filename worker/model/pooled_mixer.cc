#include <cmath>

#include "worker/model/linear.h"
#include "worker/model/mixer.h"
#include "worker/model/row_selector.h"

namespace lockstep {
namespace {

Rotary rotary_of(const MixerLayer& layer, const Step& step) {
  return {layer.rotations, step.positions, Pairing::kNeighbours};
}

class PooledMixer final : public Mixer {
 public:
  explicit PooledMixer(const MixerSetup& setup)
      : backend_(setup.backend),
        spec_(setup.spec.pooled.value()),
        epsilon_(setup.spec.norm_epsilon),
        shapes_(setup.layout().pooled),
        selector_(backend_) {}

  Status reserve(const MixerSetup& setup, Arena& arena) {
    const DType type = backend_.traits().activations;
    const MixerScratch sizes = setup.scratch();
    LS_ASSIGN(down_, arena.aligned(type, setup.max_tokens, sizes.down));
    LS_ASSIGN(queries_, arena.aligned(type, setup.max_tokens, sizes.queries));
    LS_ASSIGN(mixed_, arena.aligned(type, setup.max_tokens, sizes.mixed));
    return selector_.reserve(sizes, setup.max_tokens, arena);
  }

  void mix(const MixerLayer& layer, const Step& step, ConstTensor x, Tensor out) const override {
    const PooledShape& shape = shapes_[layer.index];
    const PooledWeights& weights = layer.weights.pooled.value();
    const LayerCache& cache = layer.cache;
    const StepGroup& window = step.groups[cache.group];
    const StepGroup& pooled = cache.pooled ? step.groups[cache.pooled_group] : window;
    const Rotary rotary = rotary_of(layer, step);

    // The columns of both are in the order of BlockParts.
    Tensor down = down_.first_rows(x.rows);
    Tensor queries = queries_.first_rows(x.rows);
    run_linear(backend_, layer.weights.qkv, MatmulRole::kQkv, x, down);
    const Tensor low_rank = cache_tokens(layer, step, down);
    if (cache.pooled) pool(layer, step);
    run_linear(backend_, weights.queries, MatmulRole::kQkv, low_rank, queries);
    const Tensor q = take_columns(queries, shape.heads * shape.head_dim);

    // Where every token would select all that it sees, no list is needed for the same bits.
    const IndexShape& index = shape.index;
    const bool sparse = index.heads > 0 && pooled.pages.context / shape.rate > index.selected;
    if (sparse) {
      backend_.run(TurnHeads{queries, index.head_dim, rotary});
      selector_.select(
          {index, queries, take_columns(down, index.heads), cache.index_keys, shape.rate}, pooled);
    }

    const Tensor mixed = mixed_.first_rows(x.rows);
    backend_.run(PooledAttention{.shape = shape,
                                 .q = q,
                                 .window = cache.rows,
                                 .window_pages = window.window,
                                 .pooled = cache.pooled,
                                 .pages = pooled.pages,
                                 .selected = sparse ? selector_.lists() : nullptr,
                                 .sinks = weights.sinks,
                                 .scale = 1 / std::sqrt(static_cast<float>(shape.head_dim)),
                                 .scratch = window.scratch,
                                 .out = mixed,
                                 .rotary = rotary,
                                 .epsilon = epsilon_});
    backend_.run(Matmul{.x = mixed,
                        .weight = weights.output_down,
                        .out = out,
                        .role = MatmulRole::kAttentionOutput,
                        .groups = out.columns / spec_.output_rank});
  }

 private:
  // Takes its columns off `down`, and returns the queries' low-rank form, normalised.
  Tensor cache_tokens(const MixerLayer& layer, const Step& step, Tensor& down) const {
    const PooledWeights& weights = layer.weights.pooled.value();
    const LayerCache& cache = layer.cache;
    CacheWindow op{.query = {take_columns(down, spec_.query_rank), weights.query_norm},
                   .row = {.x = take_columns(down, cache.rows.columns),
                           .norm = weights.row_norm,
                           .rotary = rotary_of(layer, step),
                           .slots = step.groups[cache.group].slots,
                           .cache = cache.rows},
                   .epsilon = epsilon_};
    if (cache.pool_inputs) {
      op.inputs = {.x = take_columns(down, cache.pool_inputs.columns),
                   .slots = step.groups[cache.inputs_group].slots,
                   .cache = cache.pool_inputs};
    }
    backend_.run(op);
    return op.query.x;
  }

  void pool(const MixerLayer& layer, const Step& step) const {
    const PooledWeights& weights = layer.weights.pooled.value();
    const LayerCache& cache = layer.cache;
    PoolRows op{.tokens = step.tokens,
                .rate = shapes_[layer.index].rate,
                .overlap = static_cast<bool>(cache.index_keys),
                .inputs = step.groups[cache.inputs_group].window,
                .pages = step.groups[cache.pooled_group].pages,
                .rotary = rotary_of(layer, step),
                .epsilon = epsilon_};
    Tensor inputs = cache.pool_inputs;
    const auto take_pool = [&](const PoolWeights& own, Tensor rows) {
      const int columns = (op.overlap ? 2 : 1) * rows.columns;
      return PoolRows::Pool{take_columns(inputs, columns), take_columns(inputs, columns),
                            own.position_bias, own.norm, rows};
    };
    op.pools[0] = take_pool(weights.pool, cache.pooled);
    if (cache.index_keys) op.pools[1] = take_pool(weights.index_pool, cache.index_keys);
    backend_.run(op);
  }

  Backend& backend_;
  PooledSpec spec_;
  float epsilon_;
  std::vector<PooledShape> shapes_;  // for each layer
  Tensor down_, queries_, mixed_;
  RowSelector selector_;
};

}  // namespace

Result<std::unique_ptr<Mixer>> pooled_mixer(const MixerSetup& setup, Arena& arena) {
  auto mixer = std::make_unique<PooledMixer>(setup);
  LS_TRY(mixer->reserve(setup, arena));
  return mixer;
}

}  // namespace lockstep
