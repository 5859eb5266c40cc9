#include "kernels/plan/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <iomanip>
#include <sstream>

namespace lockstep {
namespace {

// The last count of the band that holds `tokens`.
int64_t band_end(int64_t tokens) {
  if (tokens == 1) return 1;
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(tokens - 1)));
  return round_up(tokens, tokens <= 32 ? std::max<int64_t>(octave, 8) : octave / 2);
}

template <class Enum>
Enum read_enum(std::istream& in) {
  int value = 0;
  in >> value;
  return static_cast<Enum>(value);
}

}  // namespace

std::vector<TokenBand> token_bands(int max_tokens) {
  std::vector<TokenBand> bands;
  for (int last = 0; last < max_tokens; last = bands.back().last) {
    bands.push_back(
        {last + 1, static_cast<int>(std::min<int64_t>(band_end(last + 1), max_tokens))});
  }
  return bands;
}

const Findings::value_type* find_band(const Findings& findings, const MatmulShape& shape,
                                      int tokens) {
  const auto found = findings.lower_bound({shape, tokens});
  if (found == findings.end()) return nullptr;
  const auto& [found_shape, last] = found->first;
  return found_shape == shape && last <= band_end(tokens) ? &*found : nullptr;
}

std::string encode_findings(const Findings& findings) {
  const auto number = [](auto value) { return static_cast<int>(value); };
  std::string text;
  for (const auto& [key, finding] : findings) {
    const auto& [shape, last] = key;
    text += fmt::format("{} {} {} {} {} {} {} {} {} {} \"{}\" {:d} {:d}", shape.outputs,
                        shape.inputs, number(shape.out), number(shape.weight), number(shape.role),
                        number(shape.epilogue), shape.paired_outputs, number(shape.paired_weight),
                        shape.groups, last, finding.fastest, finding.vendor_tried,
                        finding.algorithm.has_value());
    if (finding.algorithm) {
      for (const uint64_t word : *finding.algorithm) text += fmt::format(" {}", word);
    }
    text += '\n';
  }
  return text;
}

Findings decode_findings(std::string_view text) {
  std::istringstream in{std::string(text)};
  Findings findings;
  while (!(in >> std::ws).eof()) {
    MatmulShape shape;
    in >> shape.outputs >> shape.inputs;
    shape.out = read_enum<DType>(in);
    shape.weight = read_enum<DType>(in);
    shape.role = read_enum<MatmulRole>(in);
    shape.epilogue = read_enum<Epilogue>(in);
    in >> shape.paired_outputs;
    shape.paired_weight = read_enum<DType>(in);
    int last = 0;
    bool admitted = false;
    Finding finding{.earlier = true};
    in >> shape.groups >> last >> std::quoted(finding.fastest) >> finding.vendor_tried >> admitted;
    if (admitted) {
      for (uint64_t& word : finding.algorithm.emplace()) in >> word;
    }
    if (!in) return {};
    findings[{shape, last}] = std::move(finding);
  }
  return findings;
}

}  // namespace lockstep
