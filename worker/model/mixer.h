#pragma once

#include <memory>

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
};

struct MixerLayer {
  const AttentionWeights& weights;
  const LayerCache& cache;
  ConstTensor rotations;
};

// One rank's heads of attention or of a recurrence, up to the output projection. It makes no
// exchange.
class Mixer {
 public:
  virtual ~Mixer() = default;

  // A step runs its layers in order. `out` is [tokens, the rank's heads * ModelSpec::head_dim].
  virtual void mix(const MixerLayer& layer, const Step& step, ConstTensor x, Tensor out) const = 0;
};

// Over a key and a value for each KV head.
Result<std::unique_ptr<Mixer>> key_value_mixer(const MixerSetup& setup, Arena& arena);

// Over latents. docs/latent-attention.md has the whole picture.
Result<std::unique_ptr<Mixer>> latent_mixer(const MixerSetup& setup, Arena& arena);

// Mamba-3. docs/mamba.md has the whole picture.
Result<std::unique_ptr<Mixer>> recurrent_mixer(const MixerSetup& setup, Arena& arena);

}  // namespace lockstep
