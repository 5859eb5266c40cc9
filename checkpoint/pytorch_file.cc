#include "checkpoint/pytorch_file.h"

#include <algorithm>

#include "checkpoint/lfs_pointer.h"
#include "checkpoint/pytorch/pickle_machine.h"
#include "checkpoint/pytorch/zip_directory.h"
#include "system/file_bytes.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxPickleBytes = 32 << 20;
constexpr std::string_view kPickleEntry = "data.pkl";
// The number that the older format begins with, as a pickle has it.
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

Status check_format(const BinaryFile& file) {
  LS_ASSIGN(const std::string& start, read_bytes(file, 0, std::min<int64_t>(file.size(), 32)));
  if (start.starts_with("PK")) return {};
  if (start.find(kLegacyMagic) != std::string::npos) {
    return invalid(
        "it has the format of PyTorch before 1.6, which is not implemented; save it again with "
        "torch.save's defaults, or as safetensors");
  }
  return invalid("it is not a zip archive, as torch.save writes");
}

// torch.save names the folder that holds every entry after the file, which may since be renamed.
Result<std::string> folder_of(const ZipEntries& entries) {
  const std::string first = entries.empty() ? "" : entries.begin()->first;
  const size_t slash = first.find('/');
  const std::string folder = first.substr(0, slash) + '/';
  if (slash == std::string::npos || !entries.contains(folder + std::string(kPickleEntry))) {
    return invalid("it is a zip archive, but has no {} in a folder, as torch.save writes",
                   kPickleEntry);
  }
  return folder;
}

// Older files do not say, and PyTorch takes those as little-endian too.
Status check_byte_order(const BinaryFile& file, const ZipEntries& entries,
                        const std::string& folder) {
  const auto entry = entries.find(folder + "byteorder");
  if (entry == entries.end()) return {};
  const Range bytes = entry->second;
  LS_ASSIGN(const std::string& order,
            read_bytes(file, bytes.begin, std::min<int64_t>(bytes.size(), 8)));
  if (order != "little") return invalid("its tensors are not little-endian");
  return {};
}

// How many values it has, if they lie in order with no gaps.
Result<int64_t> contiguous_values(const PickledTensor& tensor) {
  if (std::ranges::count(tensor.shape, 0) > 0) return 0;
  int64_t values = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != values) {
      return invalid("it is not contiguous; call .contiguous() on it before saving");
    }
    if (__builtin_mul_overflow(values, tensor.shape[axis], &values)) {
      return invalid("its shape is too large");
    }
  }
  return values;
}

Result<Range> bytes_of_view(const PickledTensor& tensor, const ZipEntries& entries,
                            const std::string& folder) {
  const auto entry = entries.find(fmt::format("{}data/{}", folder, tensor.storage));
  if (entry == entries.end()) return invalid("the archive lacks its storage, {}", tensor.storage);
  const Range storage = entry->second;
  const int size = size_of(tensor.dtype);
  if (storage.size() % size != 0 || storage.size() / size != tensor.storage_values) {
    return invalid("its storage should have {} values of {} bytes, and has {} bytes",
                   tensor.storage_values, size, storage.size());
  }
  LS_ASSIGN(const int64_t values, contiguous_values(tensor));
  if (values > tensor.storage_values - tensor.offset) {
    return invalid("its {} values from {} on do not fit its storage of {}", values, tensor.offset,
                   tensor.storage_values);
  }
  const int64_t begin = storage.begin + tensor.offset * size;
  return Range{begin, begin + values * size};
}

Result<std::vector<StoredTensor>> read_archive(const std::shared_ptr<const BinaryFile>& file) {
  LS_TRY(check_format(*file));
  LS_ASSIGN(const ZipEntries entries, read_zip_directory(*file));
  LS_ASSIGN(const std::string& folder, folder_of(entries));
  LS_TRY(check_byte_order(*file, entries, folder));
  const Range place = entries.at(folder + std::string(kPickleEntry));
  if (place.size() > kMaxPickleBytes) {
    return invalid("its pickle has {} bytes; the limit is {}", place.size(), kMaxPickleBytes);
  }
  LS_ASSIGN(const std::string& pickle, read_bytes(*file, place.begin, place.size()));
  const Result<std::vector<PickledTensor>> pickled = unpickle_state_dict(pickle);
  if (!pickled) return within("its pickle", pickled.error());
  std::vector<StoredTensor> tensors;
  for (const PickledTensor& tensor : *pickled) {
    const Result<Range> bytes = bytes_of_view(tensor, entries, folder);
    if (!bytes) return within(fmt::format("tensor {}", tensor.name), bytes.error());
    tensors.push_back({std::string(tensor.name), tensor.dtype, tensor.shape, file, *bytes});
  }
  return tensors;
}

}  // namespace

Result<std::vector<StoredTensor>> read_pytorch_file(const std::filesystem::path& path) {
  LS_ASSIGN(BinaryFile file, BinaryFile::open(path));
  LS_TRY(refuse_lfs_pointer(file));
  auto tensors = read_archive(std::make_shared<const BinaryFile>(std::move(file)));
  if (!tensors) return within(path.string(), tensors.error());
  return tensors;
}

}  // namespace lockstep
