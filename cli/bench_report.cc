#include "cli/bench_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/range.h"

namespace lockstep {
namespace {

enum class Better { kLower, kHigher };

Spread spread_of(std::vector<double> values, Better better) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  if (better == Better::kHigher) std::ranges::reverse(values);
  const size_t count = values.size();
  return {.samples = std::ssize(values),
          .median = (values[(count - 1) / 2] + values[count / 2]) / 2,
          .p99 = values[ceil_div(count * 99, 100) - 1]};
}

double per_second(int64_t count, double seconds) { return static_cast<double>(count) / seconds; }

std::string table_row(std::string_view name, const Spread& spread) {
  if (spread.samples == 0) return fmt::format("{:<28}{:>12}{:>12}\n", name, "-", "-");
  return fmt::format("{:<28}{:>12.2f}{:>12.2f}\n", name, spread.median, spread.p99);
}

nlohmann::ordered_json json_of(const Spread& spread) {
  if (spread.samples == 0) return nullptr;
  return {{"median", spread.median}, {"p99", spread.p99}};
}

}  // namespace

BenchFigures summarize(const std::vector<StreamTiming>& streams) {
  BenchFigures figures{.requests = std::ssize(streams)};
  std::vector<double> first_token_ms, inter_token_ms, decode_rate, prefill_rate;
  double begin = streams.front().sent;
  double end = begin;
  for (const StreamTiming& stream : streams) {
    const StreamTiming::Arrival& first = stream.arrivals.front();
    double previous = first.time;
    int64_t later_tokens = 0;
    for (size_t i = 1; i < stream.arrivals.size(); ++i) {
      const auto [time, tokens] = stream.arrivals[i];
      inter_token_ms.insert(inter_token_ms.end(), tokens, 1e3 * (time - previous) / tokens);
      later_tokens += tokens;
      previous = time;
    }
    const double wait = first.time - stream.sent;
    first_token_ms.push_back(1e3 * wait);
    prefill_rate.push_back(per_second(stream.prompt_tokens - stream.cached_tokens, wait));
    if (later_tokens > 0) decode_rate.push_back(per_second(later_tokens, previous - first.time));
    figures.prompt_tokens += stream.prompt_tokens;
    figures.cached_tokens += stream.cached_tokens;
    figures.output_tokens += first.tokens + later_tokens;
    begin = std::min(begin, stream.sent);
    end = std::max(end, previous);
  }
  figures.seconds = end - begin;
  figures.first_token_ms = spread_of(std::move(first_token_ms), Better::kLower);
  figures.inter_token_ms = spread_of(std::move(inter_token_ms), Better::kLower);
  figures.decode_rate = spread_of(std::move(decode_rate), Better::kHigher);
  figures.prefill_rate = spread_of(std::move(prefill_rate), Better::kHigher);
  return figures;
}

std::string bench_table(const BenchSetting& setting, const BenchFigures& figures) {
  std::string text = fmt::format(
      "{} ({})\n{} requests of {} tokens in and {} out, {} at once, seed {}: {:.2f} s\n\n",
      setting.model, setting.fingerprint, figures.requests, setting.input_len, setting.output_len,
      setting.concurrency, setting.seed, figures.seconds);
  text += fmt::format("{:<28}{:>12}{:>12}\n", "", "median", "p99");
  text += table_row("time to first token, ms", figures.first_token_ms);
  text += table_row("inter-token time, ms", figures.inter_token_ms);
  text += table_row("decode per stream, tok/s", figures.decode_rate);
  text += table_row("prefill per request, tok/s", figures.prefill_rate);
  text += fmt::format("\nthroughput: {:.1f} output tok/s, {:.1f} total tok/s, {:.2f} requests/s\n",
                      per_second(figures.output_tokens, figures.seconds),
                      per_second(figures.prompt_tokens + figures.output_tokens, figures.seconds),
                      per_second(figures.requests, figures.seconds));
  if (figures.cached_tokens > 0) {
    text += fmt::format("{} of {} prompt tokens came from the prefix cache; try another --seed\n",
                        figures.cached_tokens, figures.prompt_tokens);
  }
  return text;
}

std::string bench_json(const BenchSetting& setting, const BenchFigures& figures) {
  const int64_t all_tokens = figures.prompt_tokens + figures.output_tokens;
  const nlohmann::ordered_json json = {
      {"model", setting.model},
      {"system_fingerprint", setting.fingerprint},
      {"input_len", setting.input_len},
      {"output_len", setting.output_len},
      {"concurrency", setting.concurrency},
      {"seed", setting.seed},
      {"requests", figures.requests},
      {"seconds", figures.seconds},
      {"prompt_tokens", figures.prompt_tokens},
      {"cached_tokens", figures.cached_tokens},
      {"output_tokens", figures.output_tokens},
      {"time_to_first_token_ms", json_of(figures.first_token_ms)},
      {"inter_token_ms", json_of(figures.inter_token_ms)},
      {"decode_tokens_per_s", json_of(figures.decode_rate)},
      {"prefill_tokens_per_s", json_of(figures.prefill_rate)},
      {"output_tokens_per_s", per_second(figures.output_tokens, figures.seconds)},
      {"total_tokens_per_s", per_second(all_tokens, figures.seconds)},
      {"requests_per_s", per_second(figures.requests, figures.seconds)}};
  return json.dump() + '\n';
}

}  // namespace lockstep
