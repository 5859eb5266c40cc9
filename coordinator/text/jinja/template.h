#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "coordinator/text/byte_range.h"
#include "coordinator/text/jinja/limits.h"

namespace lockstep::jinja {

struct Program;

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;

// Borrowed for the call.
using Variables = std::map<std::string_view, const nlohmann::ordered_json*>;

// The input's strings are foreign, except these, which count as the template's own.
struct Trusted {
  std::set<std::string_view> variables;  // by name
  std::set<std::string_view> roles;      // as the value of a member "role"
};

struct Rendering {
  std::string text;
  std::vector<ByteRange> foreign;  // what was copied or made from foreign strings, ascending
};

// A Jinja template in the environment that transformers gives chat templates. It is immutable, and
// may be used by many threads at once. Every failure is ErrorCode::kInvalid.
class Template {
 public:
  static Result<Template> parse(std::string_view source);

  // A failure names its line, except that of raise_exception, which has the template's message.
  Result<Rendering> render(const Variables& variables, std::chrono::system_clock::time_point now,
                           const Limits& limits = {}, const Trusted& trusted = {}) const;

 private:
  explicit Template(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const Program> program_;
};

}  // namespace lockstep::jinja
