#include "cli/speculation_flags.h"

#include "cli/flags.h"

namespace lockstep {
namespace {

// In the order of their enumerators.
std::vector<std::string_view> speculation_names() { return {"off", "ngram", "mtp"}; }

}  // namespace

std::vector<Flag> speculation_flags(EngineOptions& o) {
  const auto set_drafts = [&o](const std::string& text) -> Status {
    LS_ASSIGN(const int drafts, parse_int(text, 1, kMaxDrafts));
    if (o.speculation == Speculation::kOff) return invalid("it needs --speculative ngram or mtp");
    if (o.speculation == Speculation::kMtp && drafts > 1) {
      return invalid("--speculative mtp drafts 1 token a step, not {}", drafts);
    }
    o.max_drafts = drafts;
    return {};
  };
  return {
      {"speculative", "off|ngram|mtp", "check guessed tokens in each step; no answer changes [off]",
       one_of(o.speculation, speculation_names())},
      {"num-speculative-tokens", "N", "the most guesses for a sequence in a step [ngram 7, mtp 1]",
       set_drafts},
  };
}

std::vector<std::string> speculation_arguments(const EngineOptions& o) {
  std::vector<std::string> arguments{
      fmt::format("--speculative={}", speculation_names()[static_cast<size_t>(o.speculation)])};
  if (o.max_drafts) arguments.push_back(fmt::format("--num-speculative-tokens={}", *o.max_drafts));
  return arguments;
}

}  // namespace lockstep
