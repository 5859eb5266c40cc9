#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "tests/grammar/vocabulary.h"

namespace lockstep::grammar {
namespace {

using Json = nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Leans towards tokens that close things, so that it ends.
std::string walk(const Shape& shape, std::mt19937& random) {
  constexpr TokenId kFavoured[] = {kStop, '"', '"', ']', '}', '\\', 'u'};
  Matcher matcher = matcher_of(shape);
  std::string text;
  while (true) {
    const std::vector<TokenId> ids = allowed(matcher);
    TokenId id = kFavoured[random() % std::size(kFavoured)];
    if (random() % 3 != 0 || std::ranges::count(ids, id) == 0) id = ids[random() % ids.size()];
    const TokenId other = static_cast<TokenId>(random() % kVocabSize);
    EXPECT_FALSE(std::ranges::count(ids, other) == 0 && matcher.accept(other)) << text << other;
    EXPECT_TRUE(matcher.accept(id)) << text << id;
    if (id == kStop) return text;
    text += test_tokens().at(id);
  }
}

int length_of(const Json& text) {
  return std::ranges::count_if(text.get<std::string>(), [](char c) { return (c & 0xC0) != 0x80; });
}

// The parser refuses bad UTF-8, raw control characters and lone surrogates.
TEST(Matcher, RandomWalksParseAndValidate) {
  const std::vector<std::pair<std::string, std::function<bool(const Json&)>>> cases = {
      {R"({"type":"object"})", [](const Json& v) { return v.is_object(); }},
      {R"({"minLength":3})", [](const Json& v) { return length_of(v) >= 3; }},
      {R"({"minLength":4,"maxLength":20})",
       [](const Json& v) { return length_of(v) >= 4 && length_of(v) <= 20; }},
      {R"({"pattern":"^[^a]+$"})",
       [](const Json& v) { return v.get<std::string>().find('a') == std::string::npos; }},
      {R"({"exclusiveMinimum":-0.25,"maximum":12.5,"type":"number"})",
       [](const Json& v) { return v > -0.25 && v <= 12.5; }},
      {R"({"type":"integer","minimum":-1e30,"maximum":-37})",
       [](const Json& v) { return v <= -37; }},
      {R"({"items":{"maxLength":2},"minItems":2,"maxItems":5})",
       [](const Json& v) { return v.size() >= 2 && v.size() <= 5 && length_of(v[1]) <= 2; }},
      {R"({"properties":{"a":{},"\"":{"type":"null"},"c":{"$ref":"#"}},"required":["\""]})",
       [](const Json& v) { return v.at("\"").is_null(); }},
  };
  std::mt19937 random(7);
  for (const auto& [schema, valid] : cases) {
    for (int i = 0; i < 60; ++i) {
      const std::string text = walk(json(schema), random);
      ASSERT_TRUE(Json::accept(text)) << schema << " gave " << text;
      EXPECT_TRUE(valid(Json::parse(text))) << schema << " gave " << text;
    }
  }
}

TEST(Matcher, StopIdsComeOnlyWhereTheOutputMayEnd) {
  Matcher matcher = matcher_of(regex("[ab]b?d?"), {kStop, 'b', kVocabSize + 40, -1});
  EXPECT_THAT(allowed(matcher), ElementsAre('a'));
  for (const TokenId id : {kStop, kSpecial, TokenId{'b'}, kVocabSize - 1, kVocabSize, -1}) {
    EXPECT_FALSE(matcher.accept(id)) << id;
  }
  ASSERT_TRUE(matcher.accept('a'));
  EXPECT_TRUE(matcher.may_end());
  EXPECT_FALSE(matcher.finished());
  EXPECT_THAT(allowed(matcher), ElementsAre('b', 'd', kStop));
  ASSERT_TRUE(matcher.accept('d'));
  EXPECT_TRUE(matcher.finished());
  EXPECT_TRUE(matcher.accept(kStop));
  EXPECT_FALSE(matcher.accept(kStop));
}

TEST(Matcher, FreeTextAllowsNoTokenWithoutBytes) {
  Matcher matcher = matcher_of(text_until("</t>"));
  const std::vector<TokenId> ids = allowed(matcher);
  EXPECT_EQ(ids.size(), test_tokens().size() - 3);  // all but kStop, kSpecial and NUL
  EXPECT_LT(ids.back(), std::ssize(test_tokens()));
}

TEST(Matcher, AnEmptyMaskIsAnError) {
  Compiler compiler({"a", "c", "b"}, 2);
  Matcher matcher(must(compiler.compile(must(make(literal("ab"))))), {});
  ASSERT_TRUE(matcher.accept(0));
  uint32_t mask[1];
  EXPECT_THAT(error_of(matcher.fill(mask)), HasSubstr("no token"));
}

TEST(Matcher, AnAmbiguousGrammarRunsOutOfSteps) {
  std::string rules = R"(root ::= "")";
  for (int i = 0; i < 30; ++i) rules += fmt::format(R"( | root root root . "{}"?)", i);
  Matcher matcher = matcher_of(ebnf(rules));
  std::vector<uint32_t> mask(mask_words(kVocabSize));
  for (int i = 0; i < 10'000 && matcher.fill(mask); ++i) ASSERT_TRUE(matcher.accept('a'));
  EXPECT_THAT(error_of(matcher.fill(mask)), HasSubstr("too costly to follow"));
  EXPECT_FALSE(matcher.may_end());
}

TEST(Matcher, SupposedTokensThatAreTakenBackLeaveNoTrace) {
  std::mt19937 random(3);
  const auto any_allowed = [&](Matcher& matcher) {
    const std::vector<TokenId> ids = allowed(matcher);
    const size_t among = random() % 2 ? ids.size() : std::min<size_t>(ids.size(), 16);
    return ids.rbegin()[random() % among];  // the last have several bytes
  };
  for (const Shape& shape :
       {json(R"({"items":{"maxLength":9},"maxItems":5})"), regex("(ab|c){3,9}d?")}) {
    for (int i = 0; i < 20; ++i) {
      Matcher plain = matcher_of(shape);
      Matcher guessing = matcher_of(shape);
      for (int run = 0; run < 30 && !plain.finished(); ++run) {
        std::vector<TokenId> supposed;
        while (supposed.size() < 5 && !guessing.finished()) {
          EXPECT_FALSE(guessing.suppose(kSpecial));
          supposed.push_back(any_allowed(guessing));
          ASSERT_TRUE(guessing.suppose(supposed.back()));
        }
        supposed.resize(random() % (supposed.size() + 1));
        guessing.settle(static_cast<int>(supposed.size()));
        for (const TokenId id : supposed) ASSERT_TRUE(plain.accept(id));
        ASSERT_EQ(guessing.finished(), plain.finished());
        ASSERT_EQ(guessing.may_end(), plain.may_end());
        if (!plain.finished()) {
          ASSERT_EQ(allowed(guessing), allowed(plain));
        }
      }
      EXPECT_TRUE(guessing.worth_supposing());
    }
  }
}

TEST(Matcher, AGuessThatRunsOutOfStepsDoesNoHarm) {
  std::string rules = R"(root ::= "xy" ("z" "w" | "a" costly)
costly ::= "")";
  for (int i = 0; i < 30; ++i) rules += fmt::format(R"( | costly costly costly . "{}"?)", i);
  Matcher matcher = matcher_of(ebnf(rules));
  ASSERT_TRUE(matcher.accept('x'));
  ASSERT_TRUE(matcher.suppose('y'));
  std::vector<uint32_t> mask(mask_words(kVocabSize));
  for (int i = 0; i < 10'000 && matcher.fill(mask); ++i) ASSERT_TRUE(matcher.suppose('a'));
  ASSERT_THAT(error_of(matcher.fill(mask)), HasSubstr("too costly to follow"));
  matcher.settle(1);
  EXPECT_FALSE(matcher.worth_supposing());
  ASSERT_TRUE(matcher.accept('z'));
  EXPECT_THAT(allowed(matcher), ElementsAre('w'));
}

TEST(Compiler, KeepsOneResultForAllThreads) {
  Compiler compiler(test_tokens(), kVocabSize);
  const std::string grammar = must(make(json_object()));
  EXPECT_EQ(compiler.find(grammar), nullptr);
  std::vector<TokenId> masks[4];
  {
    std::vector<std::jthread> threads;
    for (auto& mask : masks) {
      threads.emplace_back([&] {
        Matcher matcher(must(compiler.compile(grammar)), {kStop});
        for (const char c : {'{', '"', 'a'}) matcher.accept(c);
        mask = allowed(matcher);
      });
    }
  }
  EXPECT_THAT(masks, testing::Each(masks[0]));
  EXPECT_EQ(compiler.find(grammar), must(compiler.compile(grammar)));
}

TEST(Compiler, NeitherLogsNorQuotesABadGrammar) {
  testing::internal::CaptureStderr();
  const auto compiled = test_compiler().compile("root ::= secret");
  EXPECT_FALSE(matcher_of(literal("a")).accept(kSpecial));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  ASSERT_FALSE(compiled);
  EXPECT_THAT(error_of(compiled), Not(HasSubstr("secret")));
}

}  // namespace
}  // namespace lockstep::grammar
