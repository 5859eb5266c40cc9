#include "coordinator/text/reply/json_scanner.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/coordinator/text/reply/mutated_text.h"

namespace lockstep::reply {
namespace {

using Json = nlohmann::ordered_json;

TEST(JsonScanner, AcceptsWhatAParserDoes) {
  const std::string seed = R"({"a": [0, -10.25e+3, true, {}, []], "\u00e9\n": null, "b": false} )";
  std::mt19937 random(2);
  for (int round = 0; round < 5000; ++round) {
    const std::string text = mutated(seed, seed, random);
    bool valid = true;
    try {
      valid = !Json::parse(text).is_discarded();
    } catch (const Json::out_of_range&) {
      continue;  // a number too large for it
    } catch (const Json::parse_error&) {
      valid = false;
    }
    JsonScanner scanner;
    std::string copy;
    const bool taken = std::ranges::all_of(text, [&](char c) { return scanner.take(c, copy); });
    ASSERT_EQ(taken && scanner.complete(), valid) << text;
  }
}

}  // namespace
}  // namespace lockstep::reply
