#include "tests/fuzz/targets/vocabulary.h"

#include <fmt/format.h>

#include <vector>

#include "coordinator/text/tokenizer/byte_alphabet.h"

namespace lockstep::fuzz {
namespace {

constexpr char kAdded[] =
    R"("added_tokens":[{"content":"<s>","special":true},{"content":"</s>","special":true},)"
    R"({"content":"<think>","normalized":false,"lstrip":false,"single_word":false}],)"
    R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},)"
    R"({"Sequence":{"id":"A"}}],"special_tokens":{"<s>":{"ids":[0]}}})";

constexpr char kByteLevelSteps[] =
    R"("normalizer":null,"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split",)"
    R"("pattern":{"Regex":" ?\\p{L}+|\\s+(?!\\S)|\\p{N}{1,3}"},"behavior":"Isolated"},)"
    R"({"type":"ByteLevel","add_prefix_space":false}]},"decoder":{"type":"ByteLevel"})";

constexpr char kSentencePieceSteps[] =
    R"("normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},)"
    R"({"type":"Replace","pattern":{"String":" "},"content":"▁"}]},"pre_tokenizer":null,)"
    R"("decoder":{"type":"Sequence","decoders":[{"type":"Replace","pattern":{"String":"▁"},)"
    R"("content":" "},{"type":"ByteFallback"},{"type":"Fuse"},)"
    R"({"type":"Strip","content":" ","start":1,"stop":0}]})";

std::string tokenizer_json(const char* steps, const char* space, const char* rules,
                           std::vector<std::string> tokens) {
  tokens.insert(tokens.begin(), {"<s>", "</s>", "ab", "abab", space + std::string("a")});
  std::string vocab;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const char* escape = tokens[id] == "\"" || tokens[id] == "\\" ? "\\" : "";
    vocab += fmt::format("{}\"{}{}\":{}", id == 0 ? "" : ",", escape, tokens[id], id);
  }
  return fmt::format(R"({{{},{},"model":{{"type":"BPE",{},"vocab":{{{}}},)"
                     R"("merges":["a b",["ab","ab"],"{} a"]}}}})",
                     kAdded, steps, rules, vocab, space);
}

}  // namespace

std::string byte_level_tokenizer(bool all_bytes) {
  std::vector<std::string> tokens;
  for (int value = 0; value < 256; ++value) {
    const auto byte = static_cast<char>(value);
    if (all_bytes || std::string_view("ab 1\né").find(byte) != std::string::npos) {
      tokens.push_back(bpe::to_byte_alphabet({&byte, 1}));
    }
  }
  return tokenizer_json(kByteLevelSteps, "Ġ", R"("ignore_merges":false)", std::move(tokens));
}

std::string sentencepiece_tokenizer(bool all_bytes) {
  std::vector<std::string> tokens{"a", "b", "▁", "<unk>"};
  for (int byte = 0; byte < 256; ++byte) {
    if (all_bytes || byte == 0xc3 || byte == 0xa9) tokens.push_back(bpe::to_byte_token(byte));
  }
  return tokenizer_json(kSentencePieceSteps, "▁",
                        R"("byte_fallback":true,"fuse_unk":true,"unk_token":"<unk>")",
                        std::move(tokens));
}

}  // namespace lockstep::fuzz
