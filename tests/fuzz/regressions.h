#pragma once

#include <string>
#include <vector>

#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {

// An input that once broke a property, cut down to what mattered.
struct Regression {
  const Target* target;
  std::string input;
  bool taken;  // by the parser, as it should be
};

inline std::vector<Regression> regressions() {
  return {
      // Real numbers were cast to integers that could not hold them.
      {&kTokenizer, R"({"model":{"vocab":{"a":1e39},"merges":[]}})", false},
      {&kTokenizer, R"({"model":{"vocab":{"a":0.5},"merges":[]}})", false},
      {&kTokenizer,
       R"({"model":{"vocab":{"a":0},"merges":[]},)"
       R"("decoder":{"type":"Strip","content":" ","start":1e39}})",
       false},
  };
}

}  // namespace lockstep::fuzz
