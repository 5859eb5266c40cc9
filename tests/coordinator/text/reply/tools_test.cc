#include "coordinator/text/reply/tools.h"

#include <nlohmann/json.hpp>

#include "tests/support/results.h"

namespace lockstep::reply {
namespace {

using Json = nlohmann::ordered_json;
using testing::HasSubstr;

TEST(ReplyTools, AreRefusedWithTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {R"([1])", "tools[0].function.name must be"},
      {R"([{"function": {"name": "a b"}}])", "tools[0].function.name must be"},
      {R"([{"function": {"name": "a", "parameters": 1}}])", "parameters must be an object"},
      {R"([{"function": {"name": "a"}}, {"function": {"name": "a"}}])", "same name as tools[0]"},
  };
  for (const auto& [tools, error] : cases) {
    EXPECT_THAT(error_of(Tools::read(Json::parse(tools))), HasSubstr(error));
  }
}

}  // namespace
}  // namespace lockstep::reply
