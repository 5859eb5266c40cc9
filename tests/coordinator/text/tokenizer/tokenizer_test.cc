#include "coordinator/text/tokenizer/tokenizer.h"

#include <thread>

#include "coordinator/text/tokenizer/byte_alphabet.h"
#include "coordinator/text/tokenizer/detokenizer.h"
#include "coordinator/text/tokenizer/spec.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Ids = std::vector<TokenId>;

// Ids 0 to 255 are the bytes.
enum : TokenId { kSpace = 256, kH, kI, kHi, kSpaceHi, kBos, kEos };

Tokenizer byte_fallback_tokenizer() {
  TokenizerSpec spec;
  for (int byte = 0; byte < 256; ++byte) spec.model.tokens.push_back(bpe::to_byte_token(byte));
  for (const char* token : {"▁", "h", "i", "hi", "▁hi"}) spec.model.tokens.emplace_back(token);
  spec.model.merges = {{"h", "i"}, {"▁", "hi"}};
  spec.model.rules.byte_fallback = true;
  spec.added_tokens = {{.content = "<s>", .special = true}, {.content = "</s>", .special = true}};
  spec.pre_tokenizer = {bpe::Metaspace{.prepend = bpe::PrependScheme::kFirst, .split = false}};
  spec.decoder = {bpe::Replace{{"▁"}, " "}, bpe::ByteFallback{}, bpe::Fuse{},
                  bpe::Strip{.start = 1}};
  spec.prefix = {kBos};
  spec.named_tokens = {{"eos_token", "</s>"}};
  return must(Tokenizer::create(std::move(spec)));
}

TEST(Tokenizer, AddsAndParsesSpecialTokensOnlyWhenAsked) {
  const Tokenizer tokenizer = byte_fallback_tokenizer();
  EXPECT_THAT(must(tokenizer.encode("hi</s>hi")), ElementsAre(kBos, kSpaceHi, kEos, kHi));
  EXPECT_THAT(must(tokenizer.encode("<s>", {.add_special = false})), ElementsAre(kBos));
  EXPECT_THAT(must(tokenizer.encode("<s>", {.parse_special = false})),
              ElementsAre(kBos, kSpace, '<', 's', '>'));
  EXPECT_THAT(must(tokenizer.encode("")), ElementsAre(kBos));
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer = byte_fallback_tokenizer();
  EXPECT_EQ(tokenizer.vocab_size(), kEos + 1);
  EXPECT_EQ(tokenizer.eos_id(), kEos);
  EXPECT_EQ(tokenizer.find("▁hi"), kSpaceHi);
  EXPECT_EQ(tokenizer.find("ho"), std::nullopt);
  EXPECT_EQ(tokenizer.token_bytes(kSpaceHi), " hi");
  EXPECT_EQ(tokenizer.token_bytes(0xe2), "\xe2");
  EXPECT_TRUE(tokenizer.is_special(kBos));
  EXPECT_FALSE(tokenizer.is_special(kHi));
  EXPECT_EQ(tokenizer.decode(Ids{kEos + 1, kSpaceHi, -1, kSpaceHi, INT32_MAX}), "hi hi");
}

TEST(Tokenizer, RefusesTextThatIsMalformedOrTooLong) {
  const Tokenizer tokenizer = byte_fallback_tokenizer();
  for (const char* text : {"hi\xff", "hi\xc3", "hi\xc0\x80", "hi\xe0\x80\x80", "hi\xed\xa0\x80",
                           "hi\xf4\x90\x80\x80", "hi\x80"}) {
    EXPECT_THAT(error_of(tokenizer.encode(text)), HasSubstr("not valid UTF-8 at byte 2"));
  }
  EXPECT_THAT(error_of(tokenizer.encode(std::string(Tokenizer::kMaxTextBytes + 1, 'h'))),
              HasSubstr("limit"));
}

TEST(Detokenizer, KeepsTheSpaceAfterAPrompt) {
  const Tokenizer tokenizer = byte_fallback_tokenizer();
  EXPECT_EQ(Detokenizer(tokenizer, {}).push(kSpaceHi), "hi");
  EXPECT_EQ(Detokenizer(tokenizer, Ids{kHi}).push(kSpaceHi), " hi");
  Detokenizer skipping(tokenizer, Ids{kHi, kEos, kBos}, {.skip_special = true});
  EXPECT_EQ(skipping.push(kEos), "");
  EXPECT_EQ(skipping.push(kSpaceHi), " hi");
}

TEST(Detokenizer, EmitsWholeCharactersAndMarksBrokenOnes) {
  Detokenizer stream(byte_fallback_tokenizer(), Ids{kHi, 0xe2});
  EXPECT_EQ(stream.push(0x82), "");
  EXPECT_EQ(stream.push(0xac), "€");
  EXPECT_EQ(stream.push(0xff), "\ufffd");
  EXPECT_EQ(stream.push(0xe2), "");
  EXPECT_EQ(stream.push(kHi), "\ufffdhi");
  EXPECT_EQ(stream.push(0xf0), "");
  EXPECT_EQ(stream.flush(), "\ufffd");
  EXPECT_EQ(stream.flush(), "");
}

// A later field replaces an earlier one of the same name.
std::string file_with(const std::string& fields, const std::string& model_fields = "") {
  return R"({"model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"])" +
         (model_fields.empty() ? "" : "," + model_fields) + "}" +
         (fields.empty() ? "" : "," + fields) + "}";
}

std::string file_splitting_at(const std::string& regex) {
  return file_with(R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated",
                                        "pattern": {"Regex": ")" +
                   regex + "\"}}");
}

Result<Tokenizer> load(const std::string& file, const std::string& config = "{}") {
  const TempFolder folder;
  folder.write("tokenizer.json", file);
  folder.write("tokenizer_config.json", config);
  return Tokenizer::load(folder.path());
}

TEST(TokenizerFiles, AreRefusedWithTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"{", "not valid JSON"},
      {"[]", "model: it is missing"},
      {file_with("", R"("type": "Unigram")"), "model: 'Unigram' is not supported"},
      {file_with("", R"("dropout": 0.1)"), "'dropout'"},
      {file_with("", R"("end_of_word_suffix": "</w>")"), "'end_of_word_suffix'"},
      {file_with("", R"("unk_token": "?")"), "unk_token '?'"},
      {file_with("", R"("vocab": {})"), "vocabulary is empty"},
      {file_with("", R"("vocab": {"a": 4000000000})"), "id 4000000000"},
      {file_with("", R"("vocab": {"a": 0, "b": 0})"), "both have id 0"},
      {file_with("", R"("merges": [["b", "a"]])"), "merge 0 needs 'ba'"},
      {file_with("", R"("merges": ["ab"])"), "merge 0 is not a pair"},
      {file_with(R"("added_tokens": [{"id": 3}])"), "added_tokens: key 'content'"},
      {file_with(R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]})"),
       "normalizer: 'Nmt' is not supported"},
      {file_with(R"("normalizer": 3)"), "tokenizer.json: normalizer: "},
      {file_with(R"("pre_tokenizer": {"type": "Whitespace"})"), "pre_tokenizer: 'Whitespace'"},
      {file_with(R"("pre_tokenizer": {"type": "Metaspace", "replacement": ""})"), "one character"},
      {file_with(R"("post_processor": {"type": "BertProcessing"})"), "'BertProcessing'"},
      {file_with(R"("post_processor": {"type": "TemplateProcessing",
                    "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}],
                    "special_tokens": {"s": {"ids": [3]}}})"),
       "id 3 is not in the vocabulary"},
      {file_with(R"("decoder": {"type": "CTC"})"), "decoder: 'CTC'"},
      {file_with(R"("decoder": {"type": "Sequence",
                                "decoders": [{"type": "Fuse"}, {"type": "ByteFallback"}]})"),
       "ByteFallback is not supported after"},
      {file_splitting_at("(a"), "pattern '(a' is not valid"},
      {file_splitting_at(R"(a\\h)"), "unsupported syntax at byte 1"},
      {file_splitting_at("a{1,3}+"), "unsupported syntax at byte 1"},
      {file_splitting_at("[]a]"), "unsupported syntax at byte 0"},
      {file_splitting_at("[a&&b]"), "unsupported syntax at byte 2"},
  };
  for (const auto& [file, cause] : cases) EXPECT_THAT(error_of(load(file)), HasSubstr(cause));

  EXPECT_THAT(error_of(load(file_with(""), R"({"eos_token": 3})")),
              HasSubstr("tokenizer_config.json: eos_token: "));
  EXPECT_THAT(error_of(load(file_with(""), R"({"split_special_tokens": true})")),
              HasSubstr("split_special_tokens: true is not supported"));
  EXPECT_THAT(error_of(Tokenizer::load(TempFolder().path())),
              HasSubstr("tokenizer.json does not exist"));
}

TEST(TokenizerFiles, LoadAsWindowsEditorsSaveThem) {
  const Tokenizer tokenizer = must(
      load("\xef\xbb\xbf" + file_with("") + "\r\n", "\xef\xbb\xbf{\r\n\"eos_token\": \"b\"\r\n}"));
  EXPECT_EQ(tokenizer.eos_id(), 1);
}

TEST(TokenizerFiles, KeepByteLevelStepsWhenTheyNameTheLlamaClass) {
  const std::string file =
      file_with(R"("pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false})",
                R"("vocab": {"a": 0, "b": 1, "ab": 2, "Ġ": 3})");
  const Tokenizer tokenizer = must(load(file, R"({"tokenizer_class": "LlamaTokenizerFast"})"));
  EXPECT_THAT(must(tokenizer.encode("a b")), ElementsAre(0, 3, 1));
}

TEST(Tokenizer, ReportsAPatternThatBacktracksWithoutBound) {
  const Tokenizer tokenizer = must(load(file_splitting_at("(a|aa)+$")));
  EXPECT_THAT(error_of(tokenizer.encode(std::string(100, 'a') + "b")), HasSubstr("match limit"));
}

TEST(Tokenizer, ServesManyThreadsAtOnce) {
  const Tokenizer tokenizer = must(load(file_splitting_at("(ab)+")));
  std::string text;
  for (int i = 0; i < 20'000; ++i) text += "ab";
  std::vector<Ids> results(4);
  {
    std::vector<std::jthread> threads;
    for (Ids& ids : results) threads.emplace_back([&] { ids = must(tokenizer.encode(text)); });
  }
  for (const Ids& ids : results) EXPECT_EQ(ids, Ids(20'000, 2));
}

}  // namespace
}  // namespace lockstep
