#include "worker/model/linear.h"
#include "worker/model/mixer.h"

namespace lockstep {
namespace {

class KeyValueMixer final : public Mixer {
 public:
  KeyValueMixer(const MixerSetup& setup, Tensor qkv)
      : backend_(setup.backend), epsilon_(setup.spec.norm_epsilon), qkv_(qkv) {}

  void mix(const MixerLayer& layer, const Step& step, ConstTensor x, Tensor out) const override {
    const auto& [weights, cache, rotations] = layer;
    const StepGroup& group = step.groups[cache.group];
    const Tensor qkv = qkv_.first_rows(x.rows);
    const KvCache kv{cache.kv.keys, cache.kv.values, weights.key_scale, weights.value_scale};
    run_linear(backend_, weights.qkv, MatmulRole::kQkv, x, qkv);
    const RopeCache rope{.shape = cache.shape,
                         .qkv = qkv,
                         .query_norm = weights.query_norm,
                         .key_norm = weights.key_norm,
                         .epsilon = epsilon_,
                         .rotations = rotations,
                         .positions = step.positions,
                         .slots = group.slots,
                         .cache = kv};
    const Attention attend{.shape = cache.shape,
                           .q = qkv.slice_columns({0, out.columns}),
                           .cache = kv,
                           .plan = group.plan,
                           .launch = group.launch,
                           .partials = group.partials,
                           .out = out};
    backend_.run(RopeAttention{rope, attend});
  }

 private:
  Backend& backend_;
  float epsilon_;
  Tensor qkv_;
};

}  // namespace

Result<std::unique_ptr<Mixer>> key_value_mixer(const MixerSetup& setup, Arena& arena) {
  const int columns = outputs_of(setup.weights.blocks.front().attention.qkv);
  LS_ASSIGN(const Tensor qkv,
            arena.aligned(setup.backend.traits().activations, setup.max_tokens, columns));
  return std::make_unique<KeyValueMixer>(setup, qkv);
}

}  // namespace lockstep
