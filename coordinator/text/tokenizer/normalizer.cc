#include "coordinator/text/tokenizer/normalizer.h"

#include "coordinator/text/tokenizer/regex.h"
#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep::bpe {
namespace {

using Rewrite = std::function<Result<std::string>(std::string_view)>;

Result<Rewrite> compile(UnicodeForm form) {
  return Rewrite([form](std::string_view text) { return to_form(form, text); });
}

Result<Rewrite> compile(const Prepend& step) {
  return Rewrite([step](std::string_view text) {
    return text.empty() ? std::string() : step.text + std::string(text);
  });
}

Result<Rewrite> compile(const Replace& step) {
  LS_ASSIGN(const Regex regex, Regex::compile(step.pattern));
  return Rewrite([regex, content = step.content](std::string_view text) {
    return regex.replace_all(text, content);
  });
}

}  // namespace

Result<Normalizer> Normalizer::create(std::span<const NormalizerStep> steps) {
  Normalizer normalizer;
  for (const NormalizerStep& step : steps) {
    LS_ASSIGN(Rewrite rewrite, std::visit([](const auto& kind) { return compile(kind); }, step));
    normalizer.steps_.push_back({std::move(rewrite), std::holds_alternative<Prepend>(step)});
  }
  return normalizer;
}

Result<std::string> Normalizer::apply(std::string_view text) const { return run(text, false); }

Result<std::string> Normalizer::apply_inside(std::string_view text) const {
  return run(text, true);
}

Result<std::string> Normalizer::run(std::string_view text, bool inside) const {
  std::string result(text);
  for (const Step& step : steps_) {
    if (inside && step.prepends) continue;
    LS_ASSIGN(result, step.rewrite(result));
  }
  return result;
}

}  // namespace lockstep::bpe
