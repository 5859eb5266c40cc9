// The input is a byte for the kind of shape, and its source. Of the code that this runs, XGrammar
// is not instrumented.

#include <random>

#include "grammar/matcher.h"
#include "grammar/shape.h"
#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/json_text.h"
#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {
namespace {

enum Kind : char { kJson, kArguments, kTagged, kRegex, kEbnf, kElements, kKinds };

// Each byte is a token, and the stop id follows them.
constexpr TokenId kStop = 256;
constexpr size_t kLongestOutput = 48;

grammar::Shape shape_of(int kind, std::string source) {
  if (kind == kJson) return grammar::json(std::move(source));
  if (kind == kArguments) return grammar::arguments(std::move(source));
  if (kind == kTagged) return grammar::tagged_arguments(std::move(source), {"<k>", "<v>", "</v>"});
  if (kind == kElements) return grammar::element_arguments(std::move(source), "#");
  return kind == kRegex ? grammar::regex(std::move(source)) : grammar::ebnf(std::move(source));
}

// A random output of the grammar, if the walk comes to an end.
std::optional<std::string> walk(grammar::Matcher matcher, uint32_t seed) {
  std::minstd_rand random(seed);
  std::vector<uint32_t> mask(grammar::mask_words(kStop + 1));
  const auto allows = [&](TokenId id) { return (mask[id / 32] >> (id % 32) & 1) != 0; };
  std::string output;
  while (output.size() < kLongestOutput && matcher.fill(mask)) {
    LS_CHECK(allows(kStop) == matcher.may_end());
    std::vector<TokenId> allowed;
    for (TokenId id = 0; id <= kStop; ++id) {
      if (allows(id)) allowed.push_back(id);
    }
    LS_CHECK(!allowed.empty());
    TokenId next = allowed[random() % allowed.size()];
    for (const char closer : {'"', ']', '}'}) {
      if (allows(closer) && random() % 3 == 0) next = closer;
    }
    if (next == kStop) return output;
    // Only a spent budget may refuse it, and then nothing is allowed any more.
    if (!matcher.accept(next)) LS_CHECK(!matcher.fill(mask).has_value());
    output += static_cast<char>(next);
  }
  return std::nullopt;
}

bool run(std::string_view input) {
  const int kind = take_byte(input) % kKinds;
  const Result<std::string> made = grammar::make(shape_of(kind, only_utf8(input)));
  if (refused(made)) return false;
  TokenBytes tokens;
  for (int byte = 0; byte < kStop; ++byte) tokens.emplace_back(1, static_cast<char>(byte));
  const auto compiled = grammar::Compiler(tokens, kStop + 1).compile(*made);
  if (refused(compiled)) return false;
  const auto output = walk(grammar::Matcher(*compiled, {kStop}), input.size());
  // The server replaces bytes that form no character, and JSON has them only inside strings.
  if (output && (kind == kJson || kind == kArguments)) LS_CHECK(is_json(only_utf8(*output)));
  return true;
}

std::vector<std::string> seeds() {
  const auto seed = [](Kind kind, const char* source) { return char{kind} + std::string(source); };
  constexpr char kObject[] =
      R"({"type":"object","properties":{"a":{"type":"integer","minimum":-3,"maximum":40},)"
      R"("b\"":{"enum":["x\n",1.5,null]}},"required":["a"],"additionalProperties":false})";
  return {
      seed(kJson, kObject),
      seed(kArguments, kObject),
      seed(kTagged, kObject),
      seed(kElements, kObject),
      seed(kJson, R"({"$ref":"#/$defs/t","$defs":{"t":{"anyOf":[{"const":"é"},)"
                  R"({"type":"array","items":{"$ref":"#/$defs/t"},"maxItems":2}]}}})"),
      seed(kJson,
           R"({"type":"array","prefixItems":[{"type":"string","pattern":"^[a-c]+.$"},)"
           R"({"type":"string","maxLength":3},{"type":["number","boolean"]}],"items":false})"),
      seed(kRegex, R"((a|\d{2,3})+[^b]?é)"),
      seed(kEbnf, "root ::= \"a\" b{1,2} | \"\"\nb ::= [0-9]+ root"),
  };
}

}  // namespace

const Target kSchema{
    "schema", run, seeds,
    "type object array string integer number boolean null properties required items prefixItems "
    "additionalProperties patternProperties propertyNames minProperties enum const anyOf oneOf "
    "allOf $ref $defs # #/$defs/t minimum maximum exclusiveMinimum multipleOf minItems maxItems "
    "minLength maxLength pattern format date uuid .* \\\\W [^a] (?: {2,} root ::="};

}  // namespace lockstep::fuzz
