// The input is a byte that chooses a form, and then pytorch_model.bin itself, or only its pickle,
// which gets a sound archive around it. The config is always the same Mamba-3's.

#include <fmt/format.h>

#include "checkpoint/pytorch_file.h"
#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/models.h"
#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {
namespace {

using namespace std::string_literals;
using namespace std::string_view_literals;

constexpr char kWholeFile = 0;
constexpr char kPickleAlone = 1;
constexpr int kStorageValues = 64;
constexpr char kMambaConfig[] =
    R"({"d_model":2,"n_layer":1,"vocab_size":3,"pad_vocab_size_multiple":4,)"
    R"("ssm_cfg":{"layer":"Mamba3","d_state":2,"headdim":4,"rope_fraction":1}})";

template <class T>
std::string little(uint64_t number) {
  const auto value = static_cast<T>(number);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// With `wide`, every size and offset is in a zip64 field.
std::string archive_of(std::string_view pickle, bool wide) {
  const std::string values(2 * kStorageValues, '1');
  const std::pair<std::string_view, std::string_view> entries[] = {
      {"a/data.pkl", pickle}, {"a/byteorder", "little"}, {"a/data/0", values}};
  const auto narrow = [&](uint64_t number) { return little<uint32_t>(wide ? ~0u : number); };
  std::string file, directory;
  for (const auto& [name, bytes] : entries) {
    const std::string size = little<uint64_t>(bytes.size());
    const std::string extra =
        wide ? "\1\0\x18\0"s + size + size + little<uint64_t>(file.size()) : ""s;
    const std::string lengths = little<uint16_t>(name.size()) + little<uint16_t>(extra.size());
    directory +=
        fmt::format("PK\1\2{0}{1}{1}{2}{3}{4}{5}{6}", std::string(16, '\0'), narrow(bytes.size()),
                    lengths, std::string(10, '\0'), narrow(file.size()), name, extra);
    file += fmt::format("PK\3\4{}{}{}{}{}", std::string(22, '\0'), lengths, name, extra, bytes);
  }
  const size_t offset = file.size();
  file += directory;
  if (wide) {
    file += fmt::format("PK\6\6{}{}{}{}PK\6\7{}{}{}", std::string(28, '\0'),
                        little<uint64_t>(std::size(entries)), little<uint64_t>(directory.size()),
                        little<uint64_t>(offset), little<uint32_t>(0),
                        little<uint64_t>(file.size()), little<uint32_t>(1));
  }
  return fmt::format("{}PK\5\6{}{}{}{}{}", file, std::string(6, '\0'),
                     little<uint16_t>(std::size(entries)), narrow(directory.size()), narrow(offset),
                     little<uint16_t>(0));
}

void check_bounds(const StoredTensor& tensor, int64_t file_size) {
  LS_CHECK(tensor.bytes.begin >= 0 && tensor.bytes.size() >= 0 && tensor.bytes.end <= file_size);
  double values = 1;
  for (const int64_t extent : tensor.shape) values *= static_cast<double>(extent);
  LS_CHECK(values * size_of(tensor.dtype) == static_cast<double>(tensor.bytes.size()));
}

bool run(std::string_view input) {
  const bool whole = take_byte(input) % 2 == kWholeFile;
  const std::string file = whole ? std::string(input) : archive_of(input, false);
  const auto& folder = folder_with({{"config.json", kMambaConfig}, {kPytorchWeightsFile, file}});
  const auto tensors = read_pytorch_file(folder / kPytorchWeightsFile);
  if (refused(tensors)) return false;
  for (const StoredTensor& tensor : *tensors) check_bounds(tensor, std::ssize(file));
  return check_model(folder);
}

std::string text(std::string_view words) {
  return fmt::format("X{}{}", little<uint32_t>(words.size()), words);
}

// A view of the one storage. The memo has OrderedDict, the function and the storage, in turn.
std::string view(std::string_view name, int offset, const std::vector<int>& shape) {
  std::string extents, strides;
  int stride = 1;
  for (auto extent = shape.rbegin(); extent != shape.rend(); stride *= *extent++) {
    extents.insert(0, "K" + little<uint8_t>(*extent));
    strides.insert(0, "M" + little<uint16_t>(stride));
  }
  return fmt::format("{}h\1(h\2J{}({}t({}t\x89h{})RtR", text(name), little<uint32_t>(offset),
                     extents, strides, '\0');
}

// The first tensor fills the memo, and is a parameter.
std::string pickle_of(std::string_view storage_class) {
  const std::string layer = "backbone.layers.0.";
  std::string pickle = "\x80\2ccollections\nOrderedDict\nq\0)R("s + text("lm_head.weight");
  pickle += "ctorch._utils\n_rebuild_parameter\nctorch._utils\n_rebuild_tensor_v2\nr\1\0\0\0(("s;
  pickle += fmt::format("{}{}{}{}\x8a\1{}tQ\x94", text("storage"), storage_class, text("0"),
                        text("cpu"), little<uint8_t>(kStorageValues));
  pickle += "K\0K\4K\2\x86K\2K\1\x86\x89NtR\x88N\x87R"s;
  pickle += view("backbone.embedding.weight", 0, {4, 2});
  pickle += view("backbone.norm_f.weight", 8, {2});
  pickle += view(layer + "norm.weight", 10, {2});
  pickle += view(layer + "mixer.in_proj.weight", 12, {16, 2});
  pickle += view(layer + "mixer.out_proj.weight", 44, {2, 4});
  pickle += view(layer + "mixer.dt_bias", 52, {1});
  pickle += view(layer + "mixer.D", 53, {1});
  pickle += view(layer + "mixer.B_norm.weight", 54, {2});
  pickle += view(layer + "mixer.C_norm.weight", 56, {2});
  pickle += view(layer + "mixer.B_bias", 58, {1, 1, 2});
  pickle += view(layer + "mixer.C_bias", 62, {1, 1, 2});
  return fmt::format("{}u}}{}}}sb.", pickle, text("_metadata"));
}

std::vector<std::string> seeds() {
  const std::string pickle = pickle_of("ctorch\nBFloat16Storage\n");
  return {kWholeFile + archive_of(pickle, false), kWholeFile + archive_of(pickle, true),
          kPickleAlone + pickle, kPickleAlone + pickle_of("\x8c\5torch\x8c\x0bHalfStorage\x93")};
}

}  // namespace

const Target kPytorch{
    "pytorch", run, seeds,
    "FloatStorage HalfStorage LongStorage _rebuild_tensor_v3 big data.pkl PK\1\2 PK\3\4 PK\5\6 "
    "PK\6\6 PK\6\7 \xff\xff\xff\xff \x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f )R \x85 \x95 h\1 h\2 "
    "j\2\0\0\0"sv};

}  // namespace lockstep::fuzz
