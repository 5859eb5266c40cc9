#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::fuzz {

// Makes small random edits, the same on every machine for a seed. Changing bytes seldom leaves JSON
// whole, so most edits of JSON replace a value or add a member.
class Mutator {
 public:
  explicit Mutator(std::string_view words);

  std::string mutate(std::string input, uint32_t seed);

 private:
  size_t below(size_t limit) { return random_() % limit; }
  std::string_view word() { return words_[below(words_.size())]; }
  // Just after a random one of `marks`, or npos.
  size_t after_any(std::string_view input, std::string_view marks);
  std::string some_value(std::string_view input);
  bool edit_json(std::string& input);
  void edit_bytes(std::string& input);

  std::vector<std::string_view> words_;
  std::mt19937 random_;
};

}  // namespace lockstep::fuzz
