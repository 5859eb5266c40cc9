#include "coordinator/text/tokenizer/gguf_words.h"

#include <algorithm>

#include "coordinator/text/tokenizer/word_patterns.h"

namespace lockstep::bpe {
namespace {

constexpr char kDigit[] = R"(\p{N})";
constexpr char kLineEnd[] = R"([\r\n])";
constexpr char kAsianScripts[] = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
constexpr char kHanAndKana[] = R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)";
constexpr char kDeepSeekMarks[] =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";

struct NamedRules {
  std::vector<std::string_view> names;
  WordRules rules;
};

std::vector<NamedRules> known_rules() {
  return {
      {{"llama-bpe", "llama3", "llama-v3", "falcon3"},
       {.patterns = {kLlama3Words}, .ignore_merges = true, .add_bos = true}},
      {{"tekken", "pixtral"}, {.patterns = {kTekkenWords}, .ignore_merges = true, .add_bos = true}},
      {{"qwen2", "deepseek-r1-qwen"}, {.patterns = {kQwen2Words}, .compose = true}},
      {{"stablelm2", "megrez"}, {.patterns = {kQwen2Words}}},
      {{"glm4", "glm5"}, {.patterns = {kLlama3Words}, .ignore_merges = true}},
      {{"chatglm-bpe", "smaug-bpe", "dbrx"}, {.patterns = {kLlama3Words}}},
      {{"gpt-2", "phi-2"}, {.patterns = {kGpt2Words}}},
      {{"smollm", "starcoder", "refact"}, {.patterns = {kDigit, kGpt2Words}}},
      {{"deepseek-coder"},
       {.patterns = {kLineEnd, R"(\s?\p{L}+)", R"(\s?\p{P}+)", kAsianScripts, kDigit}}},
      {{"deepseek-llm"},
       {.patterns = {kLineEnd, kDeepSeekLetters, kDeepSeekMarks, R"((?<!\s)\s++$)", kAsianScripts,
                     R"(\p{N}+)"}}},
      {{"deepseek-v3", "joyai-llm"}, {.patterns = {R"(\p{N}{1,3})", kHanAndKana, kDeepSeek3Words}}},
      {{"default"}, {.patterns = {R"([\p{P}$+<=>^~|]+)", kGpt2Words, R"(\p{N}+)", "[0-9]{3}"}}},
  };
}

}  // namespace

std::optional<WordRules> word_rules_named(std::string_view name) {
  for (NamedRules& known : known_rules()) {
    if (std::ranges::count(known.names, name) > 0) return std::move(known.rules);
  }
  return std::nullopt;
}

}  // namespace lockstep::bpe
