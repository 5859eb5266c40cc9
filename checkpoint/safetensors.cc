#include "checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "checkpoint/hub/model_id.h"
#include "checkpoint/lfs_pointer.h"
#include "system/file_bytes.h"
#include "system/text_file.h"

namespace lockstep {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr uint64_t kMaxSize = uint64_t{1} << 60;

Result<std::string> read_header(const BinaryFile& file) {
  const std::string path = file.path().string();
  LS_TRY(refuse_lfs_pointer(file));
  uint64_t length = 0;
  LS_TRY(file.read(0, std::as_writable_bytes(std::span(&length, 1))));
  if (length > kMaxHeaderBytes) {
    return invalid("{} is not a safetensors file: its header would have {} bytes", path, length);
  }
  return read_bytes(file, kLengthBytes, static_cast<int64_t>(length));
}

Result<std::vector<int64_t>> sizes_in(const json& entry, const char* key) {
  const auto is_size = [](const json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= kMaxSize;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, is_size)) {
    return invalid("its {} must be a list of sizes", key);
  }
  return list->get<std::vector<int64_t>>();
}

Result<DType> dtype_in(const json& entry) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) return invalid("it has no dtype");
  const auto name = field->get<std::string>();
  if (name == "BF16") return DType::kBF16;
  if (name == "F16") return DType::kF16;
  if (name == "F32") return DType::kF32;
  if (name == "F8_E4M3") return DType::kE4M3;
  return invalid("its type is {}; only BF16, F16, F32 and F8_E4M3 are implemented", name);
}

// Each of these types is taken only where a model has a use for it.
StoredAs special_form(const std::string& name, const json& entry) {
  const auto is = [&](const char* type) {
    return entry.contains("dtype") && entry["dtype"] == type;
  };
  if (name.ends_with("_scale_inv") || name.ends_with(".scale")) {
    if (is("F8_E8M0")) return StoredAs::kExponents;
  } else if (name.ends_with(".tid2eid")) {
    if (is("I32")) return StoredAs::kInt32;
    if (is("I64")) return StoredAs::kInt64;
  } else if (name.ends_with(".weight") || name.ends_with("_proj")) {
    if (is("I8") && name.find(".experts.") != std::string::npos) return StoredAs::kFp4Pairs;
  }
  return StoredAs::kDType;
}

Result<StoredTensor> parse_tensor(const std::string& name, const json& entry, int64_t data_start) {
  StoredTensor tensor{.name = name, .stored_as = special_form(name, entry)};
  if (tensor.stored_as == StoredAs::kDType) {
    LS_ASSIGN(tensor.dtype, dtype_in(entry));
  } else if (tensor.stored_as == StoredAs::kExponents || tensor.stored_as == StoredAs::kFp4Pairs) {
    tensor.dtype = DType::kE4M3;
  }
  LS_ASSIGN(tensor.shape, sizes_in(entry, "shape"));
  LS_ASSIGN(const std::vector<int64_t> offsets, sizes_in(entry, "data_offsets"));
  if (offsets.size() != 2) return invalid("its data_offsets must be a pair");
  tensor.bytes = {data_start + offsets[0], data_start + offsets[1]};
  int64_t bytes = tensor.value_bytes();
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return invalid("its shape is too large");
  }
  if (bytes != tensor.bytes.size()) {
    return invalid("its shape needs {} bytes, but its offsets span {}", bytes, tensor.bytes.size());
  }
  return tensor;
}

Status check_coverage(const std::vector<StoredTensor>& tensors, Range data) {
  std::vector<const StoredTensor*> in_order;
  for (const StoredTensor& tensor : tensors) in_order.push_back(&tensor);
  std::ranges::sort(in_order, {}, [](const StoredTensor* tensor) {
    return std::pair(tensor->bytes.begin, tensor->bytes.end);
  });
  int64_t end = data.begin;
  for (const StoredTensor* tensor : in_order) {
    if (tensor->bytes.begin != end) {
      return invalid("tensor {} {}", tensor->name,
                     tensor->bytes.begin < end ? "overlaps another" : "follows a gap");
    }
    end = tensor->bytes.end;
  }
  if (end > data.end) return invalid("it is truncated: it has {} of {} bytes", data.end, end);
  if (end < data.end) return invalid("{} bytes follow its last tensor", data.end - end);
  return {};
}

}  // namespace

bool names_safetensors(std::span<const std::string> names) {
  return std::ranges::any_of(names, [](const std::string& name) {
    return name == kSingleWeightsFile || name == kShardIndexFile;
  });
}

Result<std::vector<StoredTensor>> read_safetensors(const std::filesystem::path& path) {
  LS_ASSIGN(BinaryFile opened, BinaryFile::open(path));
  const auto file = std::make_shared<const BinaryFile>(std::move(opened));
  LS_ASSIGN(const std::string text, read_header(*file));
  const json header = json::parse(text, nullptr, false);
  if (!header.is_object()) {
    return invalid("{} is not a safetensors file: its header is not a JSON object", path.string());
  }
  const Range data{kLengthBytes + std::ssize(text), file->size()};
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name == "__metadata__") continue;
    auto tensor = parse_tensor(name, entry, data.begin);
    if (!tensor) return within(fmt::format("{}: tensor {}", path.string(), name), tensor.error());
    tensor->file = file;
    tensors.push_back(std::move(*tensor));
  }
  if (const Status covered = check_coverage(tensors, data); !covered) {
    return within(path.string(), covered.error());
  }
  return tensors;
}

Result<std::vector<std::string>> read_shard_names(const std::filesystem::path& index) {
  LS_ASSIGN(const json root, read_json_file(index));
  const auto map = root.find("weight_map");
  if (map == root.end() || !map->is_object() || map->empty()) {
    return invalid("{} has no weight_map", index.string());
  }
  std::set<std::string> names;
  for (const auto& [tensor, file] : map->get_ref<const json::object_t&>()) {
    if (!file.is_string() || !stays_inside_folder(file.get<std::string>())) {
      return invalid("{} must put tensor {} in a file inside the model's folder", index.string(),
                     tensor);
    }
    names.insert(file.get<std::string>());
  }
  return std::vector(names.begin(), names.end());
}

}  // namespace lockstep
