#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::fuzz {

// A parser and its properties. libFuzzer and the property tests run the same ones.
struct Target {
  const char* name;
  // Aborts if a property does not hold. Returns whether the parser took the input.
  bool (*run)(std::string_view input);
  // Inputs that it takes.
  std::vector<std::string> (*seeds)();
  // The dictionary, separated by spaces.
  std::string_view words;
};

extern const Target kSafetensors;
extern const Target kPytorch;
extern const Target kGguf;
extern const Target kTokenizer;
extern const Target kText;
extern const Target kTemplate;
extern const Target kReply;
extern const Target kRequest;
extern const Target kSchema;

inline constexpr const Target* kTargets[] = {&kSafetensors, &kPytorch, &kGguf,
                                             &kTokenizer,   &kText,    &kTemplate,
                                             &kReply,       &kRequest, &kSchema};

}  // namespace lockstep::fuzz
