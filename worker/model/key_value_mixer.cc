#include "worker/model/linear.h"
#include "worker/model/mixer.h"

namespace lockstep {
namespace {

class KeyValueMixer final : public Mixer {
 public:
  explicit KeyValueMixer(const MixerSetup& setup)
      : backend_(setup.backend),
        epsilon_(setup.spec.norm_epsilon),
        blocks_(setup.layout().key_blocks.value_or(KeyBlockShape{})) {}

  Status reserve(const MixerSetup& setup, Arena& arena) {
    const MixerScratch sizes = setup.scratch();
    LS_ASSIGN(projected_,
              arena.aligned(backend_.traits().activations, setup.max_tokens, sizes.down));
    if (sizes.selected == 0) return {};
    LS_ASSIGN(lists_, arena.array<int32_t>(int64_t{setup.max_tokens} * sizes.selected));
    return {};
  }

  void mix(const MixerLayer& layer, const Step& step, ConstTensor x, Tensor out) const override {
    const AttentionWeights& weights = layer.weights;
    const LayerCache& cache = layer.cache;
    const AttentionShape& shape = cache.shape;
    const StepGroup& group = step.groups[cache.group];
    const KvCache kv{cache.kv.keys, cache.kv.values, weights.key_scale, weights.value_scale};
    Tensor rest = projected_.first_rows(x.rows);
    run_linear(backend_, weights.qkv, MatmulRole::kQkv, x, rest);
    const RopeCache rope{
        .shape = shape,
        .qkv = take_columns(rest, (shape.heads + 2 * shape.kv_heads) * shape.head_dim),
        .query_norm = weights.query_norm,
        .key_norm = weights.key_norm,
        .epsilon = epsilon_,
        .rotations = layer.rotations,
        .positions = step.positions,
        .slots = group.slots,
        .cache = kv};
    const Tensor q = rope.qkv.slice_columns({0, out.columns});
    if (!cache.index_keys) {
      const Attention attend{.shape = shape,
                             .q = q,
                             .cache = kv,
                             .plan = group.plan,
                             .launch = group.launch,
                             .partials = group.partials,
                             .out = out};
      return backend_.run(RopeAttention{rope, attend});
    }
    backend_.run(rope);
    choose_blocks(layer, group, rope, rest);
    backend_.run(KeyBlockAttention{.shape = blocks_,
                                   .q = q,
                                   .cache = kv,
                                   .pages = group.pages,
                                   .lists = lists_,
                                   .scratch = group.scratch,
                                   .out = out});
  }

 private:
  // The indexer's queries and key, in `projected`, are treated as attention's were by `rope`.
  void choose_blocks(const MixerLayer& layer, const StepGroup& group, RopeCache rope,
                     Tensor projected) const {
    const int query_columns = blocks_.kv_heads * blocks_.index_dim;
    rope.shape = {.heads = blocks_.kv_heads, .kv_heads = 1, .head_dim = blocks_.index_dim};
    rope.qkv = projected.slice_columns({0, query_columns + blocks_.index_dim});
    rope.query_norm = layer.weights.index_query_norm;
    rope.key_norm = layer.weights.index_key_norm;
    rope.cache = {.keys = layer.cache.index_keys};
    backend_.run(rope);
    backend_.run(ChooseKeyBlocks{.shape = blocks_,
                                 .q = projected.slice_columns({0, query_columns}),
                                 .keys = layer.cache.index_keys,
                                 .pages = group.pages,
                                 .out = lists_,
                                 .scratch = group.scratch});
  }

  Backend& backend_;
  float epsilon_;
  KeyBlockShape blocks_;
  Tensor projected_;
  int32_t* lists_ = nullptr;
};

}  // namespace

Result<std::unique_ptr<Mixer>> key_value_mixer(const MixerSetup& setup, Arena& arena) {
  auto mixer = std::make_unique<KeyValueMixer>(setup);
  LS_TRY(mixer->reserve(setup, arena));
  return mixer;
}

}  // namespace lockstep
