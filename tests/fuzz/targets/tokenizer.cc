// "tokenizer" takes tokenizer.json, tokenizer_config.json and a text. "text" takes two stop strings
// and a text, for tokenizers that are known to lose nothing.

#include <algorithm>

#include "coordinator/text/tokenizer/stop_strings.h"
#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/models.h"
#include "tests/fuzz/targets/target.h"
#include "tests/fuzz/targets/vocabulary.h"

namespace lockstep::fuzz {
namespace {

constexpr char kSample[] = "<s>ab abab  a\r\n12345 e\u0301é <think>b</s> 한😀";

Result<Tokenizer> load(std::string_view file, std::string_view config = {}) {
  return Tokenizer::load(
      folder_with({{"tokenizer.json", file}, {"tokenizer_config.json", config}}));
}

bool run_tokenizer(std::string_view input) {
  const std::string_view file = take_part(input);
  const std::string_view config = take_part(input);
  const Result<Tokenizer> tokenizer = load(file, config);
  if (refused(tokenizer)) return false;
  check_tokenizer(*tokenizer, input);
  const std::string text = only_utf8(input);
  const size_t half = only_utf8(text.substr(0, text.size() / 2)).size();
  const ByteRange plain[] = {{half, text.size()}};
  refused(tokenizer->encode(text, {.plain = plain}));
  return true;
}

std::vector<std::string> tokenizer_seeds() {
  constexpr char kMetaspace[] =
      R"({"normalizer":{"type":"NFKC"},"pre_tokenizer":{"type":"Metaspace","replacement":"▁",)"
      R"("prepend_scheme":"first"},"decoder":{"type":"Metaspace","replacement":"▁"},)"
      R"("added_tokens":[{"content":"<s>","special":true,"normalized":true,"rstrip":true}],)"
      R"("model":{"vocab":{"a":0,"▁":1,"▁a":2,"?":3},"unk_token":"?","merges":["▁ a"]}})";
  return {
      join_parts({byte_level_tokenizer(false),
                  R"({"eos_token":"</s>","added_tokens_decoder":{"1":{"content":"</s>"}}})",
                  kSample}),
      join_parts({sentencepiece_tokenizer(false),
                  R"({"tokenizer_class":"LlamaTokenizer","legacy":false,"add_prefix_space":true,)"
                  R"("bos_token":{"content":"<s>"},"additional_special_tokens":["<x>"]})",
                  kSample}),
      join_parts({kMetaspace, "", kSample}),
  };
}

void check_plain(const Tokenizer& tokenizer, const std::string& text) {
  const ByteRange all[] = {{0, text.size()}};
  const auto ids = must(tokenizer.encode(text, {.add_special = false, .plain = all}));
  LS_CHECK(std::ranges::none_of(ids, [&](TokenId id) { return tokenizer.is_special(id); }));
  LS_CHECK(ids == must(tokenizer.encode(text, {.add_special = false, .parse_special = false})));
}

void check_round_trip(const Tokenizer& tokenizer, const std::string& text) {
  LS_CHECK(tokenizer.decode(must(tokenizer.encode(text, {.add_special = false}))) == text);
}

// The stop that ends first wins, and the longest of those that end together.
std::string_view until_stop(std::string_view text, std::span<const std::string> stops) {
  std::pair cut(text.size() + 1, text.size());  // the stop's end and beginning
  for (const std::string& stop : stops) {
    const size_t at = stop.empty() ? std::string::npos : text.find(stop);
    if (at != std::string::npos) cut = std::min(cut, std::pair(at + stop.size(), at));
  }
  return text.substr(0, cut.second);
}

void check_stops(std::string_view text, std::span<const std::string> stops) {
  StopStrings cutter(stops);
  std::string kept;
  for (const std::string_view piece : cut_text(text, 5, text.size())) {
    const std::string out = cutter.push(piece);
    LS_CHECK(is_utf8(out));
    kept += out;
  }
  LS_CHECK(kept + cutter.flush() == until_stop(text, stops));
}

bool run_text(std::string_view input) {
  static const Tokenizer byte_level = must(load(byte_level_tokenizer(true)));
  static const Tokenizer sentencepiece = must(load(sentencepiece_tokenizer(true)));
  const std::string stops[] = {only_utf8(take_part(input)), only_utf8(take_part(input))};
  const std::string text = only_utf8(input);
  for (const Tokenizer* tokenizer : {&byte_level, &sentencepiece}) {
    check_tokenizer(*tokenizer, input);
    check_plain(*tokenizer, text);
  }
  check_round_trip(byte_level, text);
  // SentencePiece reads its mark as a space, and puts a space after an added token.
  if (text.find("▁") == std::string::npos && text.find('>') == std::string::npos) {
    check_round_trip(sentencepiece, text);
  }
  check_stops(text, stops);
  return text == input;
}

std::vector<std::string> text_seeds() {
  return {join_parts({"\n12", "é <", kSample}), join_parts({"aab", "abaa", " abaaab it's 1.5\t"})};
}

}  // namespace

const Target kTokenizer{
    "tokenizer", run_tokenizer, tokenizer_seeds,
    "NFC NFD NFKC NFKD Prepend Replace Split Metaspace ByteLevel Digits ByteFallback Fuse Strip "
    "Sequence Regex String Removed Isolated MergedWithPrevious MergedWithNext Contiguous invert "
    "always never first split use_regex individual_digits add_prefix_space byte_fallback fuse_unk "
    "ignore_merges unk_token special normalized lstrip rstrip single_word extra_special_tokens "
    "Qwen2Tokenizer GPT2Tokenizer <s> <0xFF> ▁ Ġ a* (?=a) (?<=a) ^ $ a|"};

const Target kText{"text", run_text, text_seeds,
                   "<s> </s> <think> <unk> <0x0A> ab ▁ Ġ \r\n \t 's 123 é \u0301 \u00a0 \u2028 "
                   "\ufeff \ufffd 😀 \xed\xa0\x80 \xc0\x80 \xf4\x90\x80\x80"};

}  // namespace lockstep::fuzz
