#include "checkpoint/checkpoint.h"

#include "checkpoint/gguf_checkpoint.h"
#include "checkpoint/locate.h"
#include "checkpoint/safetensors_checkpoint.h"

namespace lockstep {

Result<std::unique_ptr<Checkpoint>> open_checkpoint(const std::filesystem::path& model,
                                                    const ModelSpec& spec) {
  return is_gguf(model) ? open_gguf_checkpoint(model, spec)
                        : open_safetensors_checkpoint(model, spec);
}

ModelSpec with_stored_types(ModelSpec spec, const Checkpoint& checkpoint) {
  spec.matrix_types.clear();
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    const DType stored = checkpoint.dtype(tensor);
    if (tensor.is_matrix() && stored != spec.dtype) spec.matrix_types[tensor.name] = stored;
  }
  return spec;
}

}  // namespace lockstep
