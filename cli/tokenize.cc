#include "cli/tokenize.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "checkpoint/locate.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace lockstep {
namespace {

// The bytes as they are: line ends and byte-order marks have tokens too. Stops once past `limit`.
Result<std::string> read_standard_input(size_t limit) {
  std::string text;
  std::array<char, 1 << 16> block{};
  while (text.size() <= limit && std::feof(stdin) == 0) {
    const size_t size = std::fread(block.data(), 1, block.size(), stdin);
    if (std::ferror(stdin) != 0) {
      return invalid("cannot read standard input: {}", std::strerror(errno));
    }
    text.append(block.data(), size);
  }
  return text;
}

}  // namespace

Status run_tokenize(const TokenizeOptions& options) {
  LS_ASSIGN(const auto path, locate_model(options.model, ModelFiles::kText));
  LS_ASSIGN(const Tokenizer tokenizer, Tokenizer::load(path));
  LS_ASSIGN(const std::string text, read_standard_input(Tokenizer::kMaxTextBytes));
  const bool special = !options.no_special;
  LS_ASSIGN(const auto ids,
            tokenizer.encode(text, {.add_special = special, .parse_special = special}));
  std::string line;
  for (const TokenId id : ids) {
    if (!line.empty()) line += ' ';
    line += std::to_string(id);
  }
  if (std::puts(line.c_str()) == EOF || std::fflush(stdout) != 0) {
    return internal_error("cannot write standard output: {}", std::strerror(errno));
  }
  return {};
}

}  // namespace lockstep
