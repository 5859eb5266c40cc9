#include <ctime>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/text_search.h"

// The `self` of each is the time of the rendering, in microseconds since the epoch.

namespace lockstep::jinja {
namespace {

constexpr int64_t kMaxRange = 100'000;  // as in Jinja's sandbox

Value range(const Value&, const Arguments& arguments) {
  const Bound bound = arguments.bind({"start", "stop", "step"}, 1);
  const int64_t step = bound.integer_or(2, 1);
  if (step == 0) fail("the step of a range is zero");
  const int64_t first = bound[0].as_integer();
  const Steps steps = bound.has(1) ? Steps::between(first, bound[1].as_integer(), step)
                                   : Steps::between(0, first, step);
  if (steps.count > kMaxRange) fail("the range exceeds the limit of {} numbers", kMaxRange);
  return Value(steps);
}

template <Kind kKind>
Value make_dict(const Value&, const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("{} takes one positional argument", arguments.callee);
  Dict* dict = Dict::create(arguments.named.size());
  for (const Value& source : arguments.positional) {
    source.require_defined();
    const bool mapping = source.is(Kind::kDict);
    for (const Value& item : mapping ? source.as_dict().list(Kind::kItems) : iterate(source)) {
      const List pair = iterate(item);
      if (pair.size() != 2) fail("{} needs pairs of a key and a value", arguments.callee);
      spend(1);
      dict->set(pair[0], pair[1]);
    }
  }
  return Value(arguments.collect_named(dict), kKind);
}

Value raise_exception(const Value&, const Arguments& arguments) {
  throw Abort{std::string(to_text(arguments.only("message")).view()), true};
}

// Python's datetime adds %f, and has no time zone to print.
std::string expand(const std::string& directive, std::chrono::microseconds now) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(now);
  if (directive == "%f") return fmt::format("{:06}", (now - seconds).count());
  if (directive == "%z" || directive == "%Z") return "";
  const std::time_t time = seconds.count();
  std::tm local{};
  localtime_r(&time, &local);
  char buffer[128];
  return {buffer, std::strftime(buffer, sizeof buffer, directive.c_str(), &local)};
}

Value strftime_now(const Value& now, const Arguments& arguments) {
  Text rest = arguments.only("format").as_text();
  TextBuilder out;
  for (size_t at = 0; (at = find(rest.view(), "%")) != kNowhere;) {
    const size_t letter = rest.view().find_first_not_of("-_^#0123456789EO", at + 1);
    if (letter == kNowhere) break;
    const size_t end = letter + offset_of(rest.view().substr(letter), 1);
    spend(32 + end - at);
    out << rest.part(0, at);
    out.derive(
        expand(std::string(rest.part(at, end).view()), std::chrono::microseconds(now.as_integer())),
        rest.has_foreign(at, end));
    rest = rest.from(end);
  }
  return (out << rest).finish();
}

constexpr Builtin kGlobals[] = {
    {"range", range},
    {"dict", make_dict<Kind::kDict>},
    {"namespace", make_dict<Kind::kNamespace>},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
};

}  // namespace

Builtins global_functions() { return kGlobals; }

}  // namespace lockstep::jinja
