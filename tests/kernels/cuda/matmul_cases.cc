// The table of the GPU's matmul test, and the check that it leaves no path out, which needs no GPU.

#include "tests/kernels/cuda/matmul_cases.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "tests/kernels/plan/cards.h"

namespace lockstep {

std::vector<Execution> MatmulCase::executions(const MatmulPlanner& planner, const GpuFacts& gpu,
                                              int count) const {
  std::vector<Execution> all;
  bool matrix = false;
  for (const auto& [execution, needs] : planner.candidates(request(count))) {
    all.push_back(execution);
    matrix |= execution.kernel == MatmulKernel::kMatrix;
  }
  if (!matrix) return all;
  for (const MatrixTiling& tiling : every_matrix_tiling(shape, count, gpu)) {
    const Execution execution{.kernel = MatmulKernel::kMatrix, .matrix = tiling};
    if (std::ranges::count(all, execution) == 0) all.push_back(execution);
  }
  return all;
}

std::vector<DType> gpu_weight_types() {
  std::vector<DType> types{DType::kBF16};
  types.insert(types.end(), std::begin(kBlockedTypes), std::end(kBlockedTypes));
  return types;
}

std::vector<MatmulCase> matmul_cases(DType weight) {
  using enum DType;
  using enum Epilogue;
  using enum MatmulRole;
  constexpr RowSpacing kStrided{8, 24};
  constexpr RowSpacing kMisaligned{3, 5};
  const std::vector<int> counts{1, 7, 8, 13, 16, 27, 37, 64, 101, 203, 531};
  const std::vector<int> some{1, 13, 37, 531};
  const std::vector<int> wide{1, 13, 37, 101, 531};
  const int block = format_of(weight).values;
  // Where the type allows, the last run of 256 inputs is ragged.
  const int inputs = round_up(1344, block);

  std::vector<MatmulCase> cases{
      {{1056, inputs, kBF16, weight, kGateUp, kSwiGlu}, counts, kStrided},
      {{1056, inputs, kBF16, weight, kGateUp, kSwiGlu}, wide, {}, {}, false, {7, 1.702f, 1}},
      {{2 * 203, inputs, kBF16, weight, kGateUp, kSwiGlu}, some},
      {{1003, inputs, kF32, weight, kHead, kNominate}, counts},
      // Rings wrap many times, and each multiprocessor takes several tiles.
      {{203, round_up(12352, block), kF32, weight, kDown}, some},
      {{36048, 512, kBF16, weight, kGateUp, kSwiGlu}, wide},
      {{36043, 512, kF32, weight, kHead, kNominate}, {1, 13, 37}},
  };
  for (const DType out : {kBF16, kF32}) {
    cases.push_back({{523, inputs, out, weight}, counts});
    cases.push_back({{520, inputs, out, weight}, counts, kStrided, kStrided});
    cases.push_back({{36040, 512, out, weight}, wide, kStrided});
    cases.push_back({{1024, 1024, out, weight}, {1, 37, 101, 130}, {}, {}, true});
    cases.push_back({{43, inputs, out, weight}, some, kMisaligned, kMisaligned});
    cases.push_back({{16, 32768, out, weight, kRouter}, {1, 13, 37, 101}});
    cases.push_back({{131, inputs, out, weight, kRouter}, some, kStrided});
    cases.push_back({{16, 4096, out, weight, kRouter}, {13}, kMisaligned, kMisaligned});
    if (weight == kBF16 || weight == kFP8) cases.push_back({{75, 3073, out, weight}, some});
  }
  const auto in_groups = [&](int groups, int rows, int columns) {
    return MatmulShape{groups * rows, columns, kBF16, weight, kAttentionOutput,
                       kStore,        0,       {},    groups};
  };
  cases.push_back({in_groups(3, 384, 768), counts, kStrided, kStrided});
  cases.push_back({in_groups(8, 1024, 1024), wide});
  cases.push_back({in_groups(2, 24, round_up(192, block)), some});
  for (const DType other : gpu_weight_types()) {
    const int shared = round_up(inputs, std::max(block, format_of(other).values));
    cases.push_back({{512, shared, kBF16, weight, kQkv, kStore, 139, other}, counts, {0, 5}});
    cases.push_back({{203, shared, kF32, weight, kQkv, kStore, 72, other}, some});
    cases.push_back({{256, shared, kBF16, weight, kGateUp, kSwiGlu, 256, other}, some});
  }
  return cases;
}

namespace {

constexpr KernelPolicy kEverything{.admission = Admission::kExperimental,
                                   .vendor = VendorUse::kForced};

// What makes one way through the code differ from another: the kernel, its instantiation, the
// formats, the epilogue, and whether there are groups or segments of the inputs.
std::string path_of(const MatmulShape& shape, const Execution& execution) {
  const bool paired = shape.paired_outputs > 0;
  const auto byte = [](auto value) { return static_cast<char>(value); };
  std::string path{byte(execution.kernel), byte(shape.epilogue), byte(paired)};
  if (shape.groups > 1) {
    return path + std::string{byte(shape.weight), byte(execution.vector.tokens / 8),
                              byte(execution.vector.units), byte(execution.matrix.tokens / 8)};
  }
  if (execution.kernel == MatmulKernel::kUnfused) return path;
  return path + std::string{byte(shape.weight),
                            byte(paired ? shape.paired_weight : shape.out),
                            byte(input_segments(shape) > 1),
                            byte(execution.vector.tokens / 8),
                            byte(execution.vector.units),
                            byte(execution.matrix.tokens / 8),
                            byte(execution.matrix.rows / 8),
                            byte(execution.matrix.cluster),
                            byte(execution.matrix.token_cluster)};
}

// Of models small and large, and of their shards.
std::vector<MatmulShape> likely_shapes(DType weight) {
  using enum DType;
  using enum Epilogue;
  using enum MatmulRole;
  std::vector<MatmulShape> shapes;
  for (const int inputs : {3073, 4096, 32768}) {
    for (const int outputs : {16, 768, 4096, 28672, 151936}) {
      for (const DType out : {kBF16, kF32}) {
        shapes.push_back({outputs, inputs, out, weight});
        if (outputs < 1024) shapes.push_back({outputs, inputs, out, weight, kRouter});
      }
      shapes.push_back({outputs, inputs, kBF16, weight, kGateUp, kSwiGlu});
      shapes.push_back({outputs, inputs, kF32, weight, kHead, kNominate});
    }
  }
  for (const int groups : {2, 8}) {
    shapes.push_back({groups * 1024, 4096, kBF16, weight, kAttentionOutput, kStore, 0, {}, groups});
  }
  for (const DType other : gpu_weight_types()) {
    shapes.push_back({640, 4096, kBF16, weight, kQkv, kStore, 128, other});
    shapes.push_back({9216, 8192, kBF16, weight, kQkv, kStore, 1024, other});
    shapes.push_back({14336, 4096, kBF16, weight, kGateUp, kSwiGlu, 14336, other});
  }
  return shapes;
}

TEST(MatmulCases, ExerciseEveryPathThatThePlannerCanSelect) {
  const Findings none;
  for (const GpuFacts& gpu : {kA100, kRtx4090, kH100, kB200, kRtx5090}) {
    const MatmulPlanner planner(gpu, kEverything, none);
    for (const DType weight : gpu_weight_types()) {
      std::map<std::string, std::string> missing;  // an example of each path
      for (const MatmulShape& shape : likely_shapes(weight)) {
        for (const int tokens : {1, 8, 16, 32, 48, 64, 128, 192, 256, 2048}) {
          for (const auto& [execution, needs] : planner.candidates(usual_request(shape, tokens))) {
            std::string& example = missing[path_of(shape, execution)];
            if (!example.empty()) continue;
            example =
                fmt::format("{} at {} tokens: {}", describe(shape), tokens, describe(execution));
          }
        }
      }
      ASSERT_FALSE(missing.empty());
      for (const MatmulCase& c : matmul_cases(weight)) {
        for (const int tokens : c.tokens) {
          for (const Execution& execution : c.executions(planner, gpu, tokens)) {
            if (execution.kernel == MatmulKernel::kVendor && !c.vendor) continue;
            missing.erase(path_of(c.shape, execution));
          }
        }
      }
      for (const auto& [path, example] : missing) {
        ADD_FAILURE() << "on sm_" << gpu.capability << " no case runs the path of " << example;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
