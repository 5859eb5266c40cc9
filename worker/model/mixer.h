#pragma once

#include <memory>

#include "checkpoint/mixer_scratch.h"
#include "worker/model/caches.h"
#include "worker/model/step.h"
#include "worker/model/weights.h"

namespace lockstep {

// What a Mixer is built from. All that it refers to outlives the Mixer.
struct MixerSetup {
  const ModelSpec& spec;
  const Slice& slice;
  const DecoderWeights& weights;
  Backend& backend;
  int max_tokens = 0;     // in a step
  int max_sequences = 0;  // likewise
  int context = 0;        // the longest that a sequence can be

  CacheLayout layout() const { return declare_caches(spec, slice.layout, slice.rank); }

  MixerScratch scratch() const {
    return mixer_scratch(spec,
                         {.heads = static_cast<int>(slice.layout.heads[slice.rank].size()),
                          .kv_heads = static_cast<int>(slice.layout.kv_heads[slice.rank].size()),
                          .tokens = max_tokens,
                          .context = context,
                          .gpu = backend.traits().asynchronous});
  }
};

struct MixerLayer {
  int index = 0;
  const AttentionWeights& weights;
  const LayerCache& cache;
  ConstTensor rotations;
};

// One rank's heads of attention or of a recurrence, up to the output projection. It makes no
// exchange.
class Mixer {
 public:
  virtual ~Mixer() = default;

  // A step runs its layers in order. `out` has the mixed_columns() of the rank's heads.
  virtual void mix(const MixerLayer& layer, const Step& step, ConstTensor x, Tensor out) const = 0;
};

// Over a key and a value for each KV head, at every position or in chosen blocks.
Result<std::unique_ptr<Mixer>> key_value_mixer(const MixerSetup& setup, Arena& arena);

// Over latents. docs/latent-attention.md has the whole picture.
Result<std::unique_ptr<Mixer>> latent_mixer(const MixerSetup& setup, Arena& arena);

// Over a window and pooled rows. docs/deepseek-v4.md has the whole picture.
Result<std::unique_ptr<Mixer>> pooled_mixer(const MixerSetup& setup, Arena& arena);

// Mamba-3. docs/mamba.md has the whole picture.
Result<std::unique_ptr<Mixer>> recurrent_mixer(const MixerSetup& setup, Arena& arena);

}  // namespace lockstep
