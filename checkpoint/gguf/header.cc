#include "checkpoint/gguf/header.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/range.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "GGUF";
constexpr int kDefaultAlignment = 32;
// Far above any published model. They bound the time and memory that a damaged file can take.
constexpr int64_t kMaxHeaderBytes = 256 << 20;
constexpr int64_t kMaxEntries = 1 << 16;  // keys, and tensors
constexpr int64_t kMaxNameBytes = 1 << 10;
constexpr int64_t kMaxListItems = 1 << 24;  // in all lists together
constexpr int kMaxListDepth = 8;
constexpr uint32_t kMaxDimensions = 4;
constexpr int64_t kMaxSize = int64_t{1} << 60;

// In the format's order.
enum class ValueType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kFlag,
  kText,
  kList,
  kU64,
  kI64,
  kF64
};

// Reads a header from its start. After the first failure it reads zeros, so check status() once
// for a group of fields.
class HeaderReader {
 public:
  explicit HeaderReader(const BinaryFile& file) : file_(file), size_(file.size()) {}

  const Status& status() const { return status_; }
  int64_t position() const { return position_; }

  template <class T>
  T scalar() {
    T value{};
    if (const char* bytes = take(sizeof(T))) std::memcpy(&value, bytes, sizeof(T));
    return value;
  }

  int64_t count(std::string_view what, int64_t most) {
    const auto value = scalar<uint64_t>();
    if (value <= static_cast<uint64_t>(most)) return static_cast<int64_t>(value);
    fail(invalid("{} is {}; the limit is {}", what, value, most));
    return 0;
  }

  std::string text(int64_t most = kMaxHeaderBytes) {
    const int64_t size = count("the length of a string", most);
    const char* bytes = take(size);
    return bytes ? std::string(bytes, size) : "";
  }

  GgufMetadata::Value value(ValueType type, int depth = 0) {
    if (type == ValueType::kFlag) return integer(type) != 0;
    if (type == ValueType::kText) return text();
    if (type == ValueType::kList) return list(depth);
    if (is_real(type)) return real(type);
    return integer(type);
  }

 private:
  static constexpr int64_t kReadAhead = 1 << 20;

  static bool is_real(ValueType type) { return type == ValueType::kF32 || type == ValueType::kF64; }

  void fail(Failure failure) {
    if (status_) status_ = std::move(failure);
  }

  // Null on failure. The bytes last until the next call.
  const char* take(int64_t bytes) {
    if (status_ && position_ + bytes > window_start_ + std::ssize(window_)) slide(bytes);
    if (!status_) return nullptr;
    position_ += bytes;
    return window_.data() + (position_ - bytes - window_start_);
  }

  void slide(int64_t bytes) {
    const int64_t left = size_ - position_;
    if (bytes > left) return fail(invalid("the file is truncated: it has {} bytes", size_));
    if (position_ + bytes > kMaxHeaderBytes) {
      return fail(invalid("the header is over the limit of {} bytes", kMaxHeaderBytes));
    }
    window_start_ = position_;
    window_.resize(std::min(left, std::max(bytes, kReadAhead)));
    status_ = file_.read(position_, std::as_writable_bytes(std::span(window_)));
  }

  double real(ValueType type) {
    return type == ValueType::kF32 ? scalar<float>() : scalar<double>();
  }

  int64_t integer(ValueType type) {
    switch (type) {
      case ValueType::kFlag:
      case ValueType::kU8:
        return scalar<uint8_t>();
      case ValueType::kI8:
        return scalar<int8_t>();
      case ValueType::kU16:
        return scalar<uint16_t>();
      case ValueType::kI16:
        return scalar<int16_t>();
      case ValueType::kU32:
        return scalar<uint32_t>();
      case ValueType::kI32:
        return scalar<int32_t>();
      case ValueType::kU64:
        return static_cast<int64_t>(
            std::min<uint64_t>(scalar<uint64_t>(), std::numeric_limits<int64_t>::max()));
      case ValueType::kI64:
        return scalar<int64_t>();
      default:
        fail(invalid("GGUF has no value type {}", static_cast<uint32_t>(type)));
        return 0;
    }
  }

  template <class Read>
  auto repeat(int64_t times, const Read& read) {
    std::vector<decltype(read())> items;
    while (status_ && std::ssize(items) < times) items.push_back(read());
    return items;
  }

  GgufMetadata::Value list(int depth) {
    const auto type = scalar<ValueType>();
    const int64_t items = count("the length of a list", items_left_);
    items_left_ -= items;
    if (type == ValueType::kText) return repeat(items, [&] { return text(); });
    if (is_real(type)) return repeat(items, [&] { return real(type); });
    if (type != ValueType::kList) return repeat(items, [&] { return integer(type); });
    if (depth == kMaxListDepth) fail(invalid("lists are nested over {} deep", kMaxListDepth));
    for (int64_t i = 0; status_ && i < items; ++i) list(depth + 1);
    return {};
  }

  const BinaryFile& file_;
  const int64_t size_;
  std::string window_;
  int64_t window_start_ = 0;
  int64_t position_ = 0;
  int64_t items_left_ = kMaxListItems;
  Status status_;
};

bool starts_with(const BinaryFile& file, std::string_view prefix) {
  std::string start(prefix.size(), '\0');
  return file.read(0, std::as_writable_bytes(std::span(start))) && start == prefix;
}

Status check_version(HeaderReader& reader) {
  reader.scalar<uint32_t>();  // the magic
  const auto version = reader.scalar<uint32_t>();
  LS_TRY(reader.status());
  if (version == 2 || version == 3) return {};
  if (version != 0 && version % (1 << 24) == 0) {
    return invalid("it is big-endian; only little-endian GGUF files can be read");
  }
  return invalid("it is GGUF version {}; only versions 2 and 3 can be read", version);
}

Result<GgufMetadata::Values> read_values(HeaderReader& reader, int64_t count) {
  GgufMetadata::Values values;
  for (int64_t i = 0; i < count; ++i) {
    const std::string key = reader.text(kMaxNameBytes);
    LS_TRY(reader.status());
    const bool added = values.emplace(key, reader.value(reader.scalar<ValueType>())).second;
    if (!reader.status()) return within(key, reader.status().error());
    if (!added) return invalid("it has {} twice", key);
  }
  return values;
}

Result<GgufTensorInfo> read_tensor_info(HeaderReader& reader) {
  GgufTensorInfo tensor{.name = reader.text(kMaxNameBytes)};
  const auto dimensions = reader.scalar<uint32_t>();
  LS_TRY(reader.status());
  if (dimensions > kMaxDimensions) {
    return invalid("tensor {} has {} dimensions; the limit is {}", tensor.name, dimensions,
                   kMaxDimensions);
  }
  for (uint32_t i = 0; i < dimensions; ++i) {
    tensor.shape.push_back(reader.count("a dimension", kMaxSize));
  }
  // To ggml every tensor has four dimensions, so a writer may or may not state outer ones of 1.
  while (tensor.shape.size() > 1 && tensor.shape.back() == 1) tensor.shape.pop_back();
  std::ranges::reverse(tensor.shape);
  tensor.type = reader.scalar<uint32_t>();
  tensor.offset = reader.count("its offset", kMaxSize);
  if (!reader.status()) return within("tensor " + tensor.name, reader.status().error());
  return tensor;
}

// Offsets are left as the file has them.
Result<GgufHeader> read_entries(HeaderReader& reader, const std::filesystem::path& path) {
  LS_TRY(check_version(reader));
  const int64_t tensors = reader.count("the number of tensors", kMaxEntries);
  const int64_t keys = reader.count("the number of keys", kMaxEntries);
  LS_TRY(reader.status());
  LS_ASSIGN(GgufMetadata::Values values, read_values(reader, keys));
  GgufHeader header{.metadata = GgufMetadata(path, std::move(values))};
  for (int64_t i = 0; i < tensors; ++i) {
    LS_ASSIGN(header.tensors.emplace_back(), read_tensor_info(reader));
  }
  return header;
}

}  // namespace

Result<GgufHeader> read_gguf_header(const BinaryFile& file) {
  const std::string path = file.path().string();
  if (starts_with(file, "version https://git-lfs")) {
    return invalid("{} is a Git LFS pointer, not the model; run `git lfs pull` there", path);
  }
  if (!has_gguf_magic(file)) {
    return invalid("{} is not a GGUF file: it does not begin with '{}'", path, kMagic);
  }
  HeaderReader reader(file);
  Result<GgufHeader> header = read_entries(reader, file.path());
  if (!header) return within(path, header.error());

  const char* key = "general.alignment";
  LS_ASSIGN(const int alignment, header->metadata.integer(key, 1, 1 << 30, kDefaultAlignment));
  if (!std::has_single_bit(static_cast<uint32_t>(alignment))) {
    return header->metadata.refuse(key, fmt::format("is {}, not a power of two", alignment));
  }
  for (GgufTensorInfo& tensor : header->tensors) {
    if (tensor.offset % alignment != 0) {
      return invalid("{}: tensor {} is not aligned to {} bytes", path, tensor.name, alignment);
    }
    tensor.offset += round_up(reader.position(), alignment);
  }
  return header;
}

bool has_gguf_magic(const BinaryFile& file) { return starts_with(file, kMagic); }

}  // namespace lockstep
