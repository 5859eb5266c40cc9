#include "checkpoint/gguf_checkpoint.h"

#include <algorithm>
#include <functional>

#include "base/check.h"
#include "checkpoint/gguf_model.h"
#include "checkpoint/gguf_places.h"

namespace lockstep {
namespace {

class GgufCheckpoint final : public Checkpoint {
 public:
  GgufCheckpoint(GgufModel model, TensorPlaces places, int head_dim)
      : tensors_(std::move(model.tensors)),
        places_(std::move(places)),
        interleaved_(model.architecture == "llama"),
        head_dim_(head_dim) {}

  DType dtype(const TensorSpec& tensor) const override {
    const DType stored = first_stored(tensor).dtype;
    return is_blocked(stored) && !tensor.is_matrix() ? DType::kF32 : stored;
  }

  Status read_rows(const TensorSpec& tensor, Range rows, std::span<std::byte> out) const override {
    const StoredTensor& stored = first_stored(tensor);
    if (stored.dtype != dtype(tensor)) return read_expanded(stored, rows, out);
    return places_.at(tensor.name)
        .read_rows(tensor, rows, out, std::bind_front(&GgufCheckpoint::read_stored, this));
  }

 private:
  const StoredTensor& first_stored(const TensorSpec& tensor) const {
    return tensors_.at(places_.at(tensor.name).names[0]);
  }

  // A quantiser may have taken for a matrix what the model holds as a vector of floats.
  static Status read_expanded(const StoredTensor& stored, Range values, std::span<std::byte> out) {
    LS_CHECK(values.begin >= 0 && values.end <= stored.rows() &&
             bytes_of(DType::kF32, values.size()) == std::ssize(out));
    std::vector<std::byte> blocks(stored.bytes.size());
    LS_TRY(stored.file->read(stored.bytes.begin, blocks));
    std::vector<float> floats(values.end);
    convert(stored.dtype, blocks.data(), DType::kF32, floats.data(), values.end);
    std::ranges::copy(std::as_bytes(std::span(floats).subspan(values.begin)), out.begin());
    return {};
  }

  Status read_stored(const std::string& name, Range rows, std::span<std::byte> out) const {
    const StoredTensor& stored = tensors_.at(name);
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (interleaved_ && (has(".attn_q.") || has(".attn_k."))) {
      return read_rotated(stored, rows, out);
    }
    return stored.read_rows(rows, out);
  }

  // In these files RoPE turns dimensions 2i and 2i + 1 of a head together, which are our i and
  // i + head_dim / 2.
  Status read_rotated(const StoredTensor& stored, Range rows, std::span<std::byte> out) const {
    const int64_t row_bytes = stored.row_bytes();
    LS_CHECK(rows.size() * row_bytes == std::ssize(out));
    const int64_t half = head_dim_ / 2;
    std::vector<std::byte> head(head_dim_ * row_bytes);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t i = row % head_dim_;
      if (i == 0 || row == rows.begin) {
        LS_TRY(stored.read_rows({row - i, row - i + head_dim_}, head));
      }
      std::copy_n(&head[(i % half * 2 + i / half) * row_bytes], row_bytes,
                  &out[(row - rows.begin) * row_bytes]);
    }
    return {};
  }

  const StoredTensors tensors_;
  const TensorPlaces places_;
  const bool interleaved_;
  const int64_t head_dim_;
};

Status check_whole(const StoredTensors& tensors) {
  std::map<const BinaryFile*, int64_t> ends;
  for (const auto& [name, tensor] : tensors) {
    int64_t& end = ends[tensor.file.get()];
    end = std::max(end, tensor.bytes.end);
  }
  for (const auto& [file, end] : ends) {
    if (file->size() >= end) continue;
    return invalid("{} is truncated: it has {} of {} bytes", file->path().string(), file->size(),
                   end);
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<Checkpoint>> open_gguf_checkpoint(const std::filesystem::path& path,
                                                         const ModelSpec& spec) {
  LS_ASSIGN(GgufModel model, read_gguf_model(path));
  model.tensors.erase(kRopeFactorsName);  // it is in the spec
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    // A bias only sways the choice of experts, which a table has made.
    if (spec.layers[layer].hashed)
      model.tensors.erase(fmt::format("blk.{}.exp_probs_b.bias", layer));
  }
  const TensorManifest manifest = manifest_of(spec);
  const std::vector<TensorSpec> wanted = manifest.all();
  TensorPlaces places = gguf_places(wanted, model.tensors);
  shape_flat_matrices(spec, manifest, places);
  LS_TRY(check_tensors(model.tensors, stored_specs(wanted, places), path, "its metadata"));
  LS_TRY(check_expert_types(model.tensors, places));
  LS_TRY(check_whole(model.tensors));
  LS_TRY(flatten_vectors(model.tensors, wanted, places));
  return std::make_unique<GgufCheckpoint>(std::move(model), std::move(places), spec.head_dim);
}

}  // namespace lockstep
