// fuzz --target=NAME [libFuzzer's flags] [CORPUS | INPUT...]
// fuzz --export=FOLDER   writes NAME/seeds/ and NAME/dictionary there, for every target
// libFuzzer ignores flags that have two dashes.

#include <filesystem>
#include <fstream>

#include "system/log.h"
#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/mutator.h"
#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {
namespace {

const Target* chosen = nullptr;

void export_target(const Target& target, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder / "seeds");
  for (int i = 0; const std::string& seed : target.seeds()) {
    std::ofstream(folder / "seeds" / std::to_string(i++), std::ios::binary) << seed;
  }
  std::ofstream dictionary(folder / "dictionary");
  for (const std::string_view word : split_words(target.words)) {
    dictionary << '"';
    for (const char byte : word) dictionary << fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    dictionary << "\"\n";
  }
}

void read_flag(std::string_view flag) {
  const std::string_view value = flag.substr(flag.find('=') + 1);
  if (flag.starts_with("--export=")) {
    for (const Target* target : kTargets) {
      export_target(*target, std::filesystem::path(value) / target->name);
    }
    std::exit(0);
  }
  for (const Target* target : kTargets) {
    if (flag.starts_with("--target=") && value == target->name) chosen = target;
  }
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  configure_log("fuzz", LogLevel::kError);
  for (int i = 1; i < *argc; ++i) read_flag((*argv)[i]);
  if (chosen) return 0;
  fmt::print(stderr, "expected --target= and one of:");
  for (const Target* target : kTargets) fmt::print(stderr, " {}", target->name);
  fmt::print(stderr, "\n");
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  chosen->run({data, size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  static Mutator mutator(chosen->words);
  if (seed % 2 == 0) return LLVMFuzzerMutate(data, size, most);
  return mutator.mutate({data, size}, seed).copy(data, most);
}

}  // namespace lockstep::fuzz
