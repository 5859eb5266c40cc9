#include "checkpoint/gguf_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "checkpoint/gguf/file_names.h"
#include "checkpoint/gguf/header.h"

namespace lockstep {
namespace {

constexpr std::string_view kArchitectures[] = {"llama",    "qwen2", "qwen3",
                                               "qwen3moe", "dots1", kPooledArchitecture};
constexpr int kMaxParts = 99'999;
constexpr int64_t kMaxTensorBytes = int64_t{1} << 60;

struct GgmlType {
  uint32_t number;
  const char* name;
  std::optional<DType> dtype;  // if we implement it
};

// clang-format off
constexpr GgmlType kGgmlTypes[] = {
    {0, "F32", DType::kF32},    {1, "F16", DType::kF16},    {30, "BF16", DType::kBF16},
    {8, "Q8_0", DType::kQ8_0},  {2, "Q4_0", DType::kQ4_0},  {6, "Q5_0", DType::kQ5_0},
    {7, "Q5_1", DType::kQ5_1},  {12, "Q4_K", DType::kQ4_K}, {13, "Q5_K", DType::kQ5_K},
    {14, "Q6_K", DType::kQ6_K}, {10, "Q2_K", DType::kQ2_K}, {16, "IQ2_XXS", DType::kIQ2_XXS},
    {39, "MXFP4", DType::kMXFP4},
    {3, "Q4_1"},     {9, "Q8_1"},   {11, "Q3_K"},   {15, "Q8_K"},  {17, "IQ2_XS"},
    {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},
    {23, "IQ4_XS"},  {24, "I8"},    {25, "I16"},    {26, "I32"},   {27, "I64"},
    {28, "F64"},     {29, "IQ1_M"}, {34, "TQ1_0"},  {35, "TQ2_0"}, {40, "NVFP4"},
    {41, "Q1_0"},
};
// clang-format on

Result<std::string> architecture_of(const GgufMetadata& metadata) {
  LS_ASSIGN(const std::string kind, metadata.text("general.type", "model"));
  if (kind != "model") {
    return metadata.refuse("general.type", fmt::format("is '{}', so it is not a model", kind));
  }
  const char* key = "general.architecture";
  LS_ASSIGN(std::string architecture, metadata.text(key));
  if (std::ranges::count(kArchitectures, architecture) > 0) return architecture;
  return metadata.refuse(key, fmt::format("is '{}'; the architectures implemented are {}",
                                          architecture, fmt::join(kArchitectures, ", ")));
}

Failure refuse_type(const StoredTensor& tensor, std::string_view type) {
  std::vector<std::string_view> implemented;
  for (const GgmlType& known : kGgmlTypes) {
    if (known.dtype) implemented.emplace_back(known.name);
  }
  return tensor.refuse(
      fmt::format("has type {}; the types implemented are {}", type, fmt::join(implemented, ", ")));
}

Result<StoredTensor> stored_tensor_of(const GgufTensorInfo& info,
                                      std::shared_ptr<const BinaryFile> file) {
  StoredTensor tensor{.name = info.name, .shape = info.shape, .file = std::move(file)};
  const auto* type = std::ranges::find(kGgmlTypes, info.type, &GgmlType::number);
  if (type == std::end(kGgmlTypes)) return refuse_type(tensor, std::to_string(info.type));
  if (type->name == std::string_view("I32") && tensor.name.ends_with("_tid2eid.weight")) {
    tensor.stored_as = StoredAs::kInt32;
  } else if (type->dtype) {
    tensor.dtype = *type->dtype;
  } else {
    return refuse_type(tensor, type->name);
  }
  const int64_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (is_blocked(tensor.dtype) &&
      (tensor.shape.size() < 2 || columns % format_of(tensor.dtype).values != 0)) {
    return tensor.refuse(fmt::format("is {}, but is not a matrix of whole blocks", type->name));
  }
  int64_t bytes = bytes_of(tensor.dtype, columns);
  for (size_t i = 0; i + 1 < tensor.shape.size(); ++i) {
    if (__builtin_mul_overflow(bytes, tensor.shape[i], &bytes) || bytes > kMaxTensorBytes) {
      return tensor.refuse("is too large");
    }
  }
  tensor.bytes = {info.offset, info.offset + bytes};
  return tensor;
}

struct GgufPart {
  std::shared_ptr<const BinaryFile> file;
  GgufHeader header;
};

Result<GgufPart> read_part(const std::filesystem::path& path) {
  LS_ASSIGN(BinaryFile opened, BinaryFile::open(path));
  LS_ASSIGN(GgufHeader header, read_gguf_header(opened));
  return GgufPart{std::make_shared<const BinaryFile>(std::move(opened)), std::move(header)};
}

// A file that was never split has no count, and one that was merged again has 0.
Result<int> part_count(const GgufMetadata& metadata) {
  LS_ASSIGN(const int count, metadata.integer("split.count", 0, kMaxParts, 0));
  return std::max(count, 1);
}

// Parts are found by their names, so the names must be true.
Status check_place(const GgufMetadata& metadata, int index, int parts) {
  LS_ASSIGN(const int count, part_count(metadata));
  LS_ASSIGN(const int number, metadata.integer("split.no", 0, kMaxParts, 0));
  if (count == parts && number == index) return {};
  return invalid("{} is part {} of {}, so its name must end in -{:05}-of-{:05}.gguf",
                 metadata.path().string(), number + 1, count, number + 1, count);
}

Status add_part(StoredTensors& all, const GgufPart& part) {
  std::vector<StoredTensor> tensors;
  for (const GgufTensorInfo& info : part.header.tensors) {
    LS_ASSIGN(tensors.emplace_back(), stored_tensor_of(info, part.file));
  }
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.bytes.begin, tensor.bytes.end);
  });
  for (size_t i = 1; i < tensors.size(); ++i) {
    if (tensors[i].bytes.begin >= tensors[i - 1].bytes.end) continue;
    return tensors[i].refuse(fmt::format("overlaps {}", tensors[i - 1].name));
  }
  return add_tensors(all, tensors);
}

}  // namespace

Result<GgufModel> read_gguf_model(const std::filesystem::path& path) {
  const std::vector<std::string> names = gguf_parts(path.string());
  LS_ASSIGN(GgufPart first, read_part(names[0]));
  LS_ASSIGN(const int count, part_count(first.header.metadata));
  if (count > 1) LS_TRY(check_place(first.header.metadata, 0, static_cast<int>(names.size())));
  LS_ASSIGN(std::string architecture, architecture_of(first.header.metadata));
  StoredTensors tensors;
  LS_TRY(add_part(tensors, first));
  for (int index = 1; index < count; ++index) {
    LS_ASSIGN(const GgufPart part, read_part(names[index]));
    LS_TRY(check_place(part.header.metadata, index, count));
    LS_TRY(add_part(tensors, part));
  }
  // Without this, a part from another model could pass for one whose head is tied.
  const char* key = "split.tensors.count";
  const auto found = static_cast<int>(tensors.size());
  LS_ASSIGN(const int expected, first.header.metadata.integer(key, 0, 1 << 30, found));
  if (count > 1 && expected != found) {
    return first.header.metadata.refuse(
        key, fmt::format("is {}, but the parts have {} tensors", expected, found));
  }
  return GgufModel{std::move(first.header.metadata), std::move(architecture), std::move(tensors)};
}

std::string GgufModel::key(std::string_view name) const {
  return fmt::format("{}.{}", architecture, name);
}

Result<int> GgufModel::size(std::string_view name, int most, std::optional<int> fallback) const {
  const auto sizes = metadata.integers(key(name));
  if (!sizes || sizes->empty()) return metadata.integer(key(name), 1, most, fallback);
  const auto [least, greatest] = std::ranges::minmax(*sizes);
  if (least != greatest) {
    return metadata.refuse(key(name), "differs by layer, which is not implemented");
  }
  if (least >= 1 && least <= most) return static_cast<int>(least);
  return metadata.refuse(key(name), fmt::format("must be from 1 to {}, not {}", most, least));
}

}  // namespace lockstep
