#include "checkpoint/stored_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/check.h"

namespace lockstep {
namespace {

std::string first_and_count(const std::string& first, size_t count) {
  return count == 1 ? first : fmt::format("{} (and {} more)", first, count - 1);
}

float e8m0_to_float(std::byte code) {
  return code == std::byte{0xff} ? NAN : std::ldexp(1.0f, std::to_integer<int>(code) - 127);
}

template <class Integer>
void read_integers(std::span<const std::byte> stored, std::span<float> floats) {
  for (size_t i = 0; i < floats.size(); ++i) {
    Integer value = 0;
    std::memcpy(&value, &stored[i * sizeof value], sizeof value);
    floats[i] = static_cast<float>(value);
  }
}

}  // namespace

Status StoredTensor::read_rows(Range rows, std::span<std::byte> out) const {
  if (stored_as == StoredAs::kInt32 || stored_as == StoredAs::kInt64) {
    LS_CHECK(rows.begin >= 0 && rows.end <= values() &&
             bytes_of(dtype, rows.size()) == std::ssize(out));
    LS_ASSIGN(const std::vector<float> floats, read_values(rows));
    std::ranges::copy(std::as_bytes(std::span(floats)), out.begin());
    return {};
  }
  const Range part = rows.scaled(row_bytes());
  LS_CHECK(rows.begin >= 0 && rows.end <= this->rows() && part.size() == std::ssize(out));
  return file->read(bytes.begin + part.begin, out);
}

Result<std::vector<float>> StoredTensor::read_values(Range values) const {
  const Range part = values.scaled(value_bytes());
  std::vector<std::byte> stored(part.size());
  LS_TRY(file->read(bytes.begin + part.begin, stored));
  std::vector<float> floats(values.size());
  if (stored_as == StoredAs::kExponents) {
    std::ranges::transform(stored, floats.begin(), e8m0_to_float);
  } else if (stored_as == StoredAs::kInt32) {
    read_integers<int32_t>(stored, floats);
  } else if (stored_as == StoredAs::kInt64) {
    read_integers<int64_t>(stored, floats);
  } else {
    convert(dtype, stored.data(), DType::kF32, floats.data(), values.size());
  }
  return floats;
}

Failure StoredTensor::refuse(std::string_view why) const {
  return invalid("{}: tensor {} {}", file->path().string(), name, why);
}

bool has_prefix(const StoredTensors& stored, const std::string& prefix) {
  const auto next = stored.lower_bound(prefix);
  return next != stored.end() && next->first.starts_with(prefix);
}

Status add_tensors(StoredTensors& all, std::span<const StoredTensor> tensors) {
  for (const StoredTensor& tensor : tensors) {
    const auto [first, added] = all.emplace(tensor.name, tensor);
    if (added) continue;
    if (first->second.file == tensor.file) return tensor.refuse("is there twice");
    return invalid("tensor {} is in both {} and {}", tensor.name,
                   first->second.file->path().string(), tensor.file->path().string());
  }
  return {};
}

Status check_shape(const StoredTensor& stored, const TensorSpec& wanted,
                   std::string_view described_by) {
  if (stored.shape == wanted.shape) return {};
  return stored.refuse(fmt::format("has shape [{}], but {} implies [{}]",
                                   fmt::join(stored.shape, ", "), described_by,
                                   fmt::join(wanted.shape, ", ")));
}

Status check_tensors(const StoredTensors& stored, std::span<const TensorSpec> wanted,
                     const std::filesystem::path& model, std::string_view described_by) {
  std::set<std::string> unused;
  for (const auto& [name, tensor] : stored) unused.insert(name);
  std::vector<std::string> missing;
  for (const TensorSpec& tensor : wanted) {
    if (unused.erase(tensor.name) > 0) {
      LS_TRY(check_shape(stored.at(tensor.name), tensor, described_by));
    } else {
      missing.push_back(tensor.name);
    }
  }
  if (!missing.empty()) {
    return invalid("{} lacks tensor {}", model.string(),
                   first_and_count(missing[0], missing.size()));
  }
  if (unused.empty()) return {};
  const StoredTensor& first = stored.at(*unused.begin());
  return invalid("{} has tensor {}, which the model that {} describes does not use",
                 first.file->path().string(), first_and_count(first.name, unused.size()),
                 described_by);
}

}  // namespace lockstep
