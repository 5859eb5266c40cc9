#include "worker/model/weights.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "worker/model/weight_loader.h"

namespace lockstep {
namespace {

// Bytes that depend on their place, and mean a modest number in every type.
class PatternCheckpoint final : public Checkpoint {
 public:
  explicit PatternCheckpoint(const ModelSpec& spec, std::string unreadable = "")
      : unreadable_(std::move(unreadable)) {
    for (const TensorSpec& tensor : manifest_of(spec).all()) types_[tensor.name] = tensor.dtype;
  }

  DType dtype(const TensorSpec& tensor) const override { return types_.at(tensor.name); }

  Status read_rows(const TensorSpec& tensor, Range rows, std::span<std::byte> out) const override {
    if (tensor.name == unreadable_) return internal_error("the disk failed");
    uint64_t place = std::hash<std::string>()(tensor.name) +
                     rows.begin * bytes_of(dtype(tensor), tensor.columns());
    for (std::byte *byte = out.data(), *end = byte + out.size(); byte != end; ++byte, ++place) {
      *byte = static_cast<std::byte>((place * place * 0x9e3779b97f4a7c15 >> 56 & 0x8f) | 0x30);
    }
    return {};
  }

  CacheScales cache_scales(int) const override { return {0.5f, 2}; }

 private:
  std::map<std::string, DType> types_;
  std::string unreadable_;
};

// Its embedding takes several stages in float32.
ModelSpec plain_spec() {
  return {.vocab_size = 8301,
          .hidden_size = 256,
          .intermediate_size = 96,
          .heads = 6,
          .kv_heads = 3,
          .head_dim = 16,
          .layers = {{}},
          .tied_embeddings = true};
}

ModelSpec mixed_spec() {
  ModelSpec spec = plain_spec();
  const LayerTensors layer = manifest_of(spec).layers[0];
  spec.matrix_types = {{kEmbeddingName, DType::kQ6_K},
                       {layer.qkv->query.weight.name, DType::kQ4_K},
                       {layer.qkv->value.weight.name, DType::kQ4_K},
                       {layer.mlp->gate.weight.name, DType::kFP8},
                       {layer.mlp->up.weight.name, DType::kFP8},
                       {layer.mlp->down.weight.name, DType::kQ5_1}};
  return spec;
}

// A dense layer, and then a routed one whose experts' matrices are each of another type.
ModelSpec routed_spec() {
  ModelSpec spec = plain_spec();
  spec.vocab_size = 48;
  spec.layers.push_back({.routed = true});
  spec.experts = {.routing = {.experts = 5, .chosen = 2},
                  .intermediate_size = 72,
                  .shared_intermediate_size = 32,
                  .correction_bias = true};
  const MixtureTensors mixture = *manifest_of(spec).layers[1].mixture;
  spec.matrix_types = {{mixture.gate.name, DType::kQ4_K}, {mixture.down.name, DType::kFP8}};
  return spec;
}

Slice slice_of(const ModelSpec& spec, int rank, int tensor, int expert = 1) {
  const Parallelism parallelism{tensor, expert};
  const ReplicaLayout layout = must(split_replica(spec, parallelism));
  return {layout.groups[rank / tensor],
          rank % tensor,
          Split::kOutputs,
          parallelism,
          rank,
          layout.experts};
}

using Values = std::vector<float>;

class Weights : public OnEachDevice {
 protected:
  DecoderWeights load(const ModelSpec& spec, const Slice& slice, WeightSource& source) {
    return must(load_weights(spec, slice, source, backend(), arena()));
  }

  std::unique_ptr<WeightSource> stored_as(const ModelSpec& spec, const std::string& bad = "") {
    return must(checkpoint_weights(backend(), std::make_unique<PatternCheckpoint>(spec, bad)));
  }

  Values held(const LinearWeights& weights) {
    Values values;
    for (const ConstTensor& matrix : weights.matrices) append(values, matrix, {0, matrix.rows});
    return values;
  }

  // Of the matrix with this index among those held.
  Values held(const ExpertMatrix& matrix, int64_t index, Range rows) {
    Values values;
    const int64_t first = index * matrix.pitch;
    append(values, matrix.weight, {first + rows.begin, first + rows.end});
    return values;
  }

  // Compares one rank's part of each expert with `expected(expert, rows)`.
  void expect_shard(const ExpertMatrix& matrix, Range experts, Range rows, const auto& expected) {
    const int tile = is_blocked(matrix.weight.dtype) ? backend().traits().block_tile.rows : 1;
    ASSERT_EQ(matrix.outputs, rows.size());
    ASSERT_EQ(matrix.pitch, round_up(matrix.outputs, tile));
    ASSERT_EQ(matrix.weight.rows, experts.size() * matrix.pitch);
    for (int64_t i = 0; i < experts.size(); ++i) {
      EXPECT_EQ(held(matrix, i, {0, rows.size()}), expected(experts.begin + i, rows));
    }
  }

  Values stored(const ModelSpec& spec, std::initializer_list<std::pair<TensorSpec, Range>> parts) {
    Values values;
    const PatternCheckpoint checkpoint(spec);
    for (const auto& [tensor, rows] : parts) {
      std::vector<std::byte> row(bytes_of(tensor.dtype, tensor.columns()));
      std::vector<std::byte> rounded(bytes_of(activations(), tensor.columns()));
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        EXPECT_TRUE(checkpoint.read_rows(tensor, {i, i + 1}, row));
        convert(tensor.dtype, row.data(), activations(), rounded.data(), tensor.columns());
        append(values, rounded.data(), tensor.columns());
      }
    }
    return values;
  }

 private:
  DType activations() const { return backend().traits().activations; }

  // Embed is the one op that shows a weight in any layout.
  void append(Values& values, ConstTensor matrix, Range range) {
    const auto count = static_cast<int>(range.size());
    std::vector<TokenId> rows(count);
    std::iota(rows.begin(), rows.end(), range.begin);
    TokenId* const ids = must(arena().array<TokenId>(count));
    const Tensor out = must(arena().dense(activations(), count, matrix.columns));
    std::vector<std::byte> bytes(out.rows * out.row_bytes());
    backend().copy(ids, rows.data(), std::ssize(std::as_bytes(std::span(rows))));
    backend().run(Embed{.table = matrix, .ids = ids, .out = out});
    backend().copy(bytes.data(), out.data, std::ssize(bytes));
    EXPECT_TRUE(backend().finish());
    append(values, bytes.data(), int64_t{out.rows} * out.columns);
  }

  void append(Values& values, const std::byte* data, int64_t count) const {
    values.resize(values.size() + count);
    convert(activations(), data, DType::kF32, &values[values.size() - count], count);
  }

  Arena& arena() { return arena_ ? *arena_ : arena_.emplace(backend()); }

  std::optional<Arena> arena_;
};

TEST_P(Weights, ARankHoldsItsRowsOfEachType) {
  const ModelSpec spec = mixed_spec();
  const TensorManifest manifest = manifest_of(spec);
  const LayerTensors& layer = manifest.layers[0];
  for (int rank = 0; rank < 3; ++rank) {
    const Slice slice = slice_of(spec, rank, 3);
    const DecoderWeights weights = load(spec, slice, *stored_as(spec));
    const BlockWeights& block = weights.blocks[0];
    const Range heads = slice.layout.heads[rank].scaled(spec.head_dim);
    const Range kv_heads = slice.layout.kv_heads[rank].scaled(spec.head_dim);
    const Range inner = slice.layout.intermediate[rank];
    EXPECT_EQ(block.attention.qkv.matrices.size(), 3);
    EXPECT_EQ(block.mlp->gate_up.matrices.size(), 1);
    EXPECT_EQ(held(block.attention.qkv), stored(spec, {{layer.qkv->query.weight, heads},
                                                       {layer.qkv->key.weight, kv_heads},
                                                       {layer.qkv->value.weight, kv_heads}}));
    EXPECT_EQ(held(block.mlp->gate_up),
              stored(spec, {{layer.mlp->gate.weight, inner}, {layer.mlp->up.weight, inner}}));
    EXPECT_EQ(held(block.mlp->down),
              stored(spec, {{layer.mlp->down.weight, slice.layout.hidden[rank]}}));
    EXPECT_EQ(held(weights.head), stored(spec, {{manifest.embedding, slice.layout.vocab[rank]}}));
    EXPECT_EQ(block.attention.key_scale, 0.5f);
    EXPECT_EQ(block.attention.value_scale, 2);
  }
}

TEST_P(Weights, QuantisingOnLoadStaysNearTheStoredValues) {
  const ModelSpec floats = plain_spec();
  const TensorSpec down = manifest_of(floats).layers[0].mlp->down.weight;
  const Values exact = stored(floats, {{down, {0, down.rows()}}});
  const float largest = std::ranges::max(exact);
  // Half a step at the top of a block, and bf16's rounding.
  for (const auto& [type, error] : {std::pair{DType::kQ8_0, 0.01f}, {DType::kFP8, 0.04f}}) {
    const ModelSpec spec = must(with_quantization(floats, type));
    const LinearWeights weights =
        load(spec, slice_of(spec, 0, 1), *stored_as(floats)).blocks[0].mlp->down;
    EXPECT_EQ(weights.matrices[0].dtype, type);
    EXPECT_THAT(held(weights), testing::Pointwise(testing::FloatNear(error * largest), exact));
  }
}

TEST_P(Weights, ShardsAreQuantisedAsTheWholeIs) {
  ModelSpec floats = plain_spec();
  floats.dtype = DType::kF32;
  floats.tied_embeddings = false;
  const ModelSpec spec = must(with_quantization(floats, DType::kQ8_0));
  for (const auto& source : {stored_as(floats), dummy_weights(backend())}) {
    const Values whole = held(load(spec, slice_of(spec, 0, 1), *source).head);
    const Slice last = slice_of(spec, 1, 2);
    EXPECT_EQ(held(load(spec, last, *source).head),
              Values(whole.begin() + last.layout.vocab[1].begin * spec.hidden_size, whole.end()));
  }
}

TEST_P(Weights, ARankHoldsOnlyItsShardOfTheExperts) {
  const ModelSpec spec = routed_spec();
  const LayerTensors layer = manifest_of(spec).layers[1];
  const MixtureTensors& tensors = *layer.mixture;
  const auto rows_of = [&](const TensorSpec& tensor) {
    return [&](int64_t expert, Range rows) {
      const int64_t first = expert * tensor.expert_rows();
      return stored(spec, {{tensor, {first + rows.begin, first + rows.end}}});
    };
  };
  for (const Slice& slice : {slice_of(spec, 0, 1), slice_of(spec, 1, 1, 3), slice_of(spec, 1, 2),
                             slice_of(spec, 3, 4, 2), slice_of(spec, 3, 2, 4)}) {
    const DecoderWeights weights = load(spec, slice, *stored_as(spec));
    EXPECT_FALSE(weights.blocks[0].mixture);
    const MixtureWeights& mixture = weights.blocks[1].mixture.value();
    const ExpertShard& shard = slice.own_experts();
    expect_shard(mixture.gate, shard.experts, shard.intermediate, rows_of(tensors.gate));
    expect_shard(mixture.up, shard.experts, shard.intermediate, rows_of(tensors.up));
    expect_shard(mixture.down, shard.experts, shard.hidden, rows_of(tensors.down));
    EXPECT_EQ(held({{mixture.router}}), stored(spec, {{tensors.router, {0, 5}}}));
    EXPECT_NE(mixture.correction_bias, nullptr);
    const Range shared = slice.layout.shared_intermediate[slice.rank];
    EXPECT_EQ(held(weights.blocks[1].mlp->gate_up),
              stored(spec, {{layer.mlp->gate.weight, shared}, {layer.mlp->up.weight, shared}}));
  }
}

TEST_P(Weights, ShardsOfDummyOrQuantisedExpertsAgreeWithTheWhole) {
  ModelSpec floats = routed_spec();
  floats.matrix_types.clear();
  const ModelSpec spec = must(with_quantization(floats, DType::kQ8_0));
  const Slice slice = slice_of(spec, 3, 4, 2);
  const ExpertShard& shard = slice.own_experts();
  for (const auto& source : {stored_as(floats), dummy_weights(backend())}) {
    const MixtureWeights whole = *load(spec, slice_of(spec, 0, 1), *source).blocks[1].mixture;
    const MixtureWeights part = *load(spec, slice, *source).blocks[1].mixture;
    const auto rows_of = [&](const ExpertMatrix& matrix) {
      return [&](int64_t expert, Range rows) { return held(matrix, expert, rows); };
    };
    EXPECT_EQ(part.up.weight.dtype, DType::kQ8_0);
    EXPECT_FALSE(is_blocked(part.router.dtype));
    expect_shard(part.up, shard.experts, shard.intermediate, rows_of(whole.up));
    expect_shard(part.down, shard.experts, shard.hidden, rows_of(whole.down));
    EXPECT_NE(held(whole.up, 0, {0, 1}), held(whole.up, 1, {0, 1}));
  }
}

TEST_P(Weights, AFailedReadIsReportedWhereverItComes) {
  const ModelSpec spec = mixed_spec();
  for (const char* name : {kEmbeddingName, "model.norm.weight"}) {
    Arena memory(backend());
    const auto source = stored_as(spec, name);
    EXPECT_EQ(error_of(load_weights(spec, slice_of(spec, 0, 1), *source, backend(), memory)),
              "the disk failed");
  }
}

// Holds one vector of float32.
class VectorCheckpoint final : public Checkpoint {
 public:
  explicit VectorCheckpoint(Values values) : values_(std::move(values)) {}

  DType dtype(const TensorSpec&) const override { return DType::kF32; }

  Status read_rows(const TensorSpec&, Range rows, std::span<std::byte> out) const override {
    std::memcpy(out.data(), &values_[rows.begin], out.size());
    return {};
  }

  CacheScales cache_scales(int) const override { return {}; }

 private:
  Values values_;
};

TEST(WeightLoader, AddsTheOffsetToNorms) {
  const auto cpu = open_cpu_backend(1);
  Arena arena(*cpu);
  const auto source =
      must(checkpoint_weights(*cpu, std::make_unique<VectorCheckpoint>(Values{0.25f, -1})));
  const float* norm = must(WeightLoader(*source, *cpu, arena, 1).norm(TensorSpec{"norm", {2}}));
  EXPECT_EQ(Values(norm, norm + 2), (Values{1.25f, 0}));
}

TEST(WeightLoader, RefusesATableWhoseExpertsAreUnknownOrRepeated) {
  const auto cpu = open_cpu_backend(1);
  Arena arena(*cpu);
  const auto load = [&](Values table) {
    const auto source =
        must(checkpoint_weights(*cpu, std::make_unique<VectorCheckpoint>(std::move(table))));
    return WeightLoader(*source, *cpu, arena, 0)
        .expert_table({"table", {4}}, {.experts = 5, .chosen = 2});
  };
  EXPECT_EQ(must(load({0, 4, 4, 2})).row<float>(1)[1], 2);
  EXPECT_EQ(error_of(load({0, 4, 5, 2})), "table gives token 1 expert 5, and there are 5");
  EXPECT_EQ(error_of(load({0, -1, 4, 2})), "table gives token 0 expert -1, and there are 5");
  EXPECT_EQ(error_of(load({0, 4, 2, 2})), "table gives token 1 expert 2 twice");
}

LS_ON_EACH_DEVICE(Weights);

TEST(MatmulShapes, AreDistinctAndTakeMatricesInPairs) {
  using enum DType;
  using enum MatmulRole;
  ModelSpec spec = mixed_spec();
  spec.layers.resize(3);
  const DecoderShapes shapes =
      matmul_shapes(spec, slice_of(spec, 0, 1), kF32, [](DType stored) { return stored; });
  const std::vector<MatmulShape> blocks{
      {96, 256, kF32, kQ4_K, kQkv, Epilogue::kStore, 48, kBF16},
      {48, 256, kF32, kQ4_K, kQkv},
      {256, 96, kF32, kBF16, kAttentionOutput},
      {192, 256, kF32, kFP8, kGateUp, Epilogue::kSwiGlu},
      {256, 96, kF32, kQ5_1, kDown},
      {192, 256, kF32, kBF16, kQkv},
      {192, 256, kF32, kBF16, kGateUp, Epilogue::kSwiGlu},
      {256, 96, kF32, kBF16, kDown},
  };
  const std::vector<MatmulShape> head{{8301, 256, kF32, kQ6_K, kHead},
                                      {8301, 256, kF32, kQ6_K, kHead, Epilogue::kNominate}};
  EXPECT_EQ(shapes.blocks, blocks);
  EXPECT_EQ(shapes.head, head);
}

TEST(MatmulShapes, OfARoutedLayerAreItsRouterAndSharedExpert) {
  using enum DType;
  using enum MatmulRole;
  ModelSpec spec = routed_spec();
  const auto shapes = [&] {
    Slice slice = slice_of(spec, 0, 2);
    slice.split = Split::kInputs;
    const std::vector<MatmulShape> all =
        layer_matmul_shapes(spec, slice, 1, kBF16, [](DType stored) { return stored; });
    return std::vector(all.begin() + 2, all.end());
  };
  const MatmulShape router{5, 256, kF32, kBF16, kRouter};
  EXPECT_THAT(shapes(), testing::ElementsAre(
                            router, MatmulShape{32, 256, kBF16, kBF16, kGateUp, Epilogue::kSwiGlu},
                            MatmulShape{128, 32, kBF16, kBF16, kDown}));
  spec.experts->shared_intermediate_size = 0;
  EXPECT_THAT(shapes(), testing::ElementsAre(router));
}

}  // namespace
}  // namespace lockstep
