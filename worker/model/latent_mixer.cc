#include "worker/model/linear.h"
#include "worker/model/mixer.h"
#include "worker/model/row_selector.h"

namespace lockstep {
namespace {

Rotary rotary_of(const MixerLayer& layer, const Step& step, bool interleaved) {
  return {layer.rotations, step.positions, interleaved ? Pairing::kNeighbours : Pairing::kHalves};
}

class LatentMixer final : public Mixer {
 public:
  explicit LatentMixer(const MixerSetup& setup)
      : backend_(setup.backend),
        spec_(setup.spec.latent.value()),
        shape_(setup.layout().latent.value()),
        selector_(backend_) {}

  Status reserve(const MixerSetup& setup, Arena& arena) {
    const BackendTraits traits = backend_.traits();
    const int tokens = setup.max_tokens;
    const MixerScratch sizes = setup.scratch();
    LS_ASSIGN(down_, arena.aligned(traits.activations, tokens, sizes.down));
    LS_ASSIGN(queries_, arena.aligned(traits.activations, tokens, sizes.queries));
    LS_ASSIGN(absorbed_, arena.aligned(traits.activations, tokens, sizes.absorbed));
    LS_ASSIGN(mixed_, arena.aligned(traits.activations, tokens, sizes.mixed));
    return selector_.reserve(sizes, tokens, arena);
  }

  void mix(const MixerLayer& layer, const Step& step, ConstTensor x, Tensor out) const override {
    const StepGroup& group = step.groups[layer.cache.group];
    const Projected projected = project(layer, step, x);
    // Where every token would select all that it sees, no list is needed for the same bits.
    const bool sparse = spec_.indexer && group.pages.context > shape_.index.selected;
    if (sparse && projected.index_queries) select(layer, step, projected);

    const LatentProjections projections{shape_, layer.weights.latent.value().up};
    const Tensor absorbed = absorbed_.first_rows(x.rows);
    const Tensor mixed = mixed_.first_rows(x.rows);
    backend_.run(AbsorbQueries{.projections = projections,
                               .q = projected.queries,
                               .rotary = rotary_of(layer, step, spec_.interleaved),
                               .out = absorbed});
    backend_.run(LatentAttention{.shape = shape_,
                                 .q = absorbed,
                                 .cache = layer.cache.rows,
                                 .pages = group.pages,
                                 .selected = sparse ? selector_.lists() : nullptr,
                                 .scale = spec_.softmax_scale,
                                 .scratch = group.scratch,
                                 .out = mixed});
    backend_.run(ExpandValues{projections, mixed, out});
  }

 private:
  struct Projected {
    Tensor queries;
    Tensor index_queries, index_weights;  // in a layer with an indexer
  };

  // Also caches the tokens. The columns are in the order of BlockParts.
  Projected project(const MixerLayer& layer, const Step& step, ConstTensor x) const {
    const LatentWeights& weights = layer.weights.latent.value();
    const int query_columns = shape_.heads * (shape_.plain + shape_.rotary);
    Projected projected;
    CacheLatents cache{.epsilon = spec_.norm_epsilon,
                       .slots = step.groups[layer.cache.group].slots};

    Tensor down = down_.first_rows(x.rows);
    run_linear(backend_, layer.weights.qkv, MatmulRole::kQkv, x, down);
    cache.latent = {.x = take_columns(down, shape_.row()),
                    .norm = weights.latent_norm,
                    .rotary = rotary_of(layer, step, spec_.interleaved),
                    .cache = layer.cache.rows};
    if (spec_.query_rank > 0) {
      cache.query = {take_columns(down, spec_.query_rank), weights.query_norm};
    } else {
      projected.queries = take_columns(down, query_columns);
    }
    if (layer.cache.index_keys) {
      cache.index = {.x = take_columns(down, shape_.index.head_dim),
                     .norm = weights.index_norm,
                     .bias = weights.index_bias,
                     .rotary = rotary_of(layer, step, spec_.indexer.value().interleaved),
                     .cache = layer.cache.index_keys};
      projected.index_weights = take_columns(down, shape_.index.heads);
    }
    backend_.run(cache);
    if (spec_.query_rank == 0) return projected;

    Tensor queries = queries_.first_rows(x.rows);
    run_linear(backend_, weights.queries, MatmulRole::kQkv, cache.query.x, queries);
    projected.queries = take_columns(queries, query_columns);
    if (layer.cache.index_keys) projected.index_queries = queries;
    return projected;
  }

  // Leaves each token's list with the selector, for this layer and for those that reuse it.
  void select(const MixerLayer& layer, const Step& step, const Projected& projected) const {
    const StepGroup& group = step.groups[layer.cache.group];
    const IndexShape& index = shape_.index;
    backend_.run(RotateHeads{projected.index_queries, index.head_dim,
                             rotary_of(layer, step, spec_.indexer.value().interleaved)});
    selector_.select({.shape = index,
                      .queries = projected.index_queries,
                      .weights = projected.index_weights,
                      .keys = layer.cache.index_keys},
                     group);
  }

  Backend& backend_;
  LatentSpec spec_;
  LatentShape shape_;
  Tensor down_, queries_, absorbed_, mixed_;
  RowSelector selector_;
};

}  // namespace

Result<std::unique_ptr<Mixer>> latent_mixer(const MixerSetup& setup, Arena& arena) {
  auto mixer = std::make_unique<LatentMixer>(setup);
  LS_TRY(mixer->reserve(setup, arena));
  return mixer;
}

}  // namespace lockstep
