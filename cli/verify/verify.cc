#include "cli/verify/verify.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <span>
#include <utility>

#include "base/cache_group.h"
#include "base/engine.h"
#include "checkpoint/config.h"
#include "checkpoint/layer_caches.h"
#include "checkpoint/locate.h"
#include "checkpoint/recurrent_shard.h"
#include "cli/flags.h"
#include "cli/kernel_flags.h"
#include "cli/speculation_flags.h"
#include "cli/verify/checks.h"
#include "cli/verify/layouts.h"
#include "cli/watched_process.h"

namespace lockstep {
namespace {

// The reference takes every prompt whole. The others cut them at borders that line up with nothing.
constexpr int kChunks[] = {75, 117, 203};
constexpr int kCacheTokens = 4096;
constexpr int kCacheSlots = 32;               // in their place, for a recurrent model
constexpr int kMostSelectedPositions = 8192;  // that a prompt is made to outgrow

struct VerifyOptions {
  std::string model;
  std::vector<Parallelism> ranks, layouts;  // as in choose_layouts()
  std::vector<Transport> transports{Transport::kAuto};
  std::string device = "auto";  // as `serve` takes it
  LoadFormat load_format = LoadFormat::kAuto;
  Numerics numerics = Numerics::kExact;
  EngineOptions engine;     // only what kernel_flags() and speculation_flags() set
  double tolerance = 0.25;  // of a logprob, where the bits may differ
  std::chrono::milliseconds start_timeout = std::chrono::minutes(10);

  bool speculates() const { return engine.speculation != Speculation::kOff; }
  // How many of kCheckNames are made.
  size_t checks() const { return kCheckNames.size() - (speculates() ? 0 : 1); }
};

struct Setup {
  Parallelism layout;
  Transport transport = Transport::kAuto;
  Numerics numerics = Numerics::kExact;
  int chunk = 0;
  bool reference = false;

  const char* numerics_name() const { return numerics == Numerics::kExact ? "exact" : "fast"; }
  const char* transport_name() const { return layout.ranks() == 1 ? "-" : name_of(transport); }
  std::string layout_name() const { return fmt::format("{}x{}", layout.tensor, layout.expert); }
  std::string name() const {
    if (layout.ranks() == 1) return fmt::format("1 rank in chunks of {}", chunk);
    const std::string sets = layout.expert == 1 ? "" : fmt::format(" as {}", layout_name());
    return fmt::format("{} ranks{} over {} in chunks of {}", layout.ranks(), sets,
                       name_of(transport), chunk);
  }
};

// The context up to which an indexer takes all that a token sees, or 0.
int selected_positions(const ModelSpec& spec) {
  if (spec.key_blocks) return spec.key_blocks->selected * spec.key_blocks->block;
  if (spec.latent) return spec.latent->indexer.value_or(IndexerSpec{}).selected;
  const auto layer = std::ranges::find_if(spec.layers, &LayerSpec::indexes);
  return layer == spec.layers.end() ? 0 : spec.pooled.value().indexer.selected * layer->pooling;
}

// Long enough for an indexer to leave positions out.
int context_for(const ModelSpec& spec) {
  const int selected = selected_positions(spec);
  const bool further = selected > kVerifyContext / 2 && selected <= kMostSelectedPositions;
  return std::min(kVerifyContext + (further ? selected : 0), spec.max_positions);
}

std::vector<Setup> choose_setups(const VerifyOptions& options, const ModelSpec& spec,
                                 const std::vector<Parallelism>& layouts) {
  std::vector<Setup> setups;
  for (const Parallelism layout : layouts) {
    if (layout.ranks() == 1) {
      setups.push_back({.numerics = options.numerics});
      continue;
    }
    for (const Transport transport : options.transports) {
      setups.push_back({layout, transport, options.numerics});
    }
  }
  // The reference is exact, and needs at least one other to be compared with.
  if (options.numerics == Numerics::kFast || setups.size() == 1) {
    setups.insert(setups.begin(), Setup{setups[0].layout, setups[0].transport});
  }
  setups[0].reference = true;
  setups[0].chunk = std::max(kVerifyContext, context_for(spec));
  const int least = spec.recurrent ? spec.recurrent->chunk : 0;
  for (size_t index = 1; index < setups.size(); ++index) {
    const int chunk = kChunks[(index - 1) % std::size(kChunks)];
    setups[index].chunk = chunk < least ? least + chunk : chunk;
  }
  return setups;
}

// No more than the cases need, so that servers start quickly on any device.
int64_t cache_bytes_for(const ModelSpec& spec) {
  if (spec.recurrent) return kCacheSlots * state_slot_bytes(spec, {0, spec.heads});
  int64_t page_values = 0;
  for (const LayerSpec& layer : spec.layers) {
    for (const PagedCache& cache : paged_caches(spec, layer, spec.kv_heads)) {
      page_values += cache.page_values();
    }
  }
  const int tokens = kCacheTokens + 2 * std::max(context_for(spec) - kVerifyContext, 0);
  return ceil_div(tokens, kPageTokens) * page_values * size_of(DType::kF32);
}

std::vector<std::string> serve_arguments(const VerifyOptions& options, const ModelSpec& spec,
                                         const Setup& setup) {
  std::vector<std::string> arguments{
      "serve",
      "--port=0",
      "--grpc-port=0",
      "--cluster-port=0",
      "--device=" + options.device,
      options.load_format == LoadFormat::kDummy ? "--load-format=dummy" : "--load-format=auto",
      fmt::format("--tensor-parallel-size={}", setup.layout.tensor),
      fmt::format("--expert-parallel-size={}", setup.layout.expert),
      fmt::format("--transport={}", name_of(setup.transport)),
      fmt::format("--numerics={}", setup.numerics_name()),
      fmt::format("--max-num-batched-tokens={}", setup.chunk),
      fmt::format("--max-model-len={}", context_for(spec)),
      fmt::format("--kv-cache-memory-bytes={}", cache_bytes_for(spec)),
      "--max-num-seqs=8",
      "--failover-timeout=0",  // a worker that dies is a failure, not something to hide
  };
  for (std::string& word : kernel_arguments(options.engine)) arguments.push_back(std::move(word));
  for (std::string& word :
       speculation_arguments(setup.reference ? EngineOptions{} : options.engine)) {
    arguments.push_back(std::move(word));
  }
  arguments.insert(arguments.end(), {"--", options.model});
  return arguments;
}

Result<CheckResults> check_server(std::vector<std::string> arguments, Checker& checker,
                                  std::chrono::milliseconds timeout) {
  WatchedProcess server;
  LS_TRY(server.start(std::move(arguments)));
  Result<CheckResults> results =
      server.await("ready: serving", timeout)
          .and_then([&](const std::string&) { return server.await(" grpc=", timeout); })
          .and_then([&](const std::string& address) { return checker.check(address); });
  if (!results) fmt::print(stderr, "{}", server.output());
  return results;
}

std::string cell(const std::optional<Comparison>& result) {
  if (!result) return "-";
  if (!result->difference.empty()) return "DIFFERS";
  return result->largest_gap == 0 ? "same" : fmt::format("{:.1e}", result->largest_gap);
}

// Rows are printed as they come, since a large model takes minutes for each.
template <class Chunk, class Cells>
void print_row(const std::string& ranks, const char* transport, const char* numerics, Chunk chunk,
               const Cells& cells) {
  std::string row = fmt::format("{:<7}{:<13}{:<10}{:<7}", ranks, transport, numerics, chunk);
  for (const auto& text : cells) row += fmt::format("{:<13}", text);
  fmt::print("{}\n", row.substr(0, row.find_last_not_of(' ') + 1));
  std::fflush(stdout);
}

void print_results(const Setup& setup, std::span<const std::optional<Comparison>> results,
                   bool routed) {
  std::vector<std::string> cells;
  for (const auto& result : results) cells.push_back(cell(result));
  if (setup.reference) cells[0] = "reference";
  print_row(routed ? setup.layout_name() : std::to_string(setup.layout.ranks()),
            setup.transport_name(), setup.numerics_name(), setup.chunk, cells);
}

Status first_difference(const Setup& setup, const CheckResults& results) {
  for (size_t check = 0; check < results.size(); ++check) {
    if (!results[check] || results[check]->difference.empty()) continue;
    return internal_error("first difference: {}, {}: {}", setup.name(), kCheckNames[check],
                          results[check]->difference);
  }
  return {};
}

Result<ModelSpec> read_model(const VerifyOptions& options) {
  LS_ASSIGN(const auto path, locate_model(options.model, ModelFiles::kConfig));
  LS_ASSIGN(ModelSpec spec, read_model_spec(path));
  LS_ASSIGN(spec, with_options(std::move(spec), options.engine));
  LS_TRY(with_quantization(spec, options.engine.quantization));
  return spec;
}

Status run_verify(const VerifyOptions& options) {
  LS_ASSIGN(const ModelSpec spec, read_model(options));
  LS_ASSIGN(const auto layouts, choose_layouts(spec, options.ranks, options.layouts));
  // Here a download shows its progress, and does not count against a server's time.
  if (options.load_format != LoadFormat::kDummy) {
    LS_TRY(locate_model(options.model, ModelFiles::kWeights));
  }
  const bool exact = options.numerics == Numerics::kExact;
  const int context = context_for(spec);
  Checker checker(
      verify_cases(spec.vocab_size, context),
      options.speculates() ? repeating_cases(spec.vocab_size, context) : std::vector<VerifyCase>(),
      exact ? std::nullopt : std::optional(options.tolerance));
  if (spec.recurrent) checker.allow_rescoring_gap(options.tolerance);
  const bool routed = spec.experts.has_value();
  print_row(routed ? "layout" : "ranks", "transport", "numerics", "chunk",
            std::span(kCheckNames).first(options.checks()));
  Status verdict;
  for (const Setup& setup : choose_setups(options, spec, layouts)) {
    const auto results =
        check_server(serve_arguments(options, spec, setup), checker, options.start_timeout);
    if (!results) return within(setup.name(), results.error());
    print_results(setup, std::span(*results).first(options.checks()), routed);
    if (verdict) verdict = first_difference(setup, *results);
  }
  LS_TRY(verdict);
  if (options.speculates()) {
    fmt::print("Of {} drafts, {} were accepted.\n", checker.drafts().checked,
               checker.drafts().accepted);
  }
  if (spec.recurrent) {
    fmt::print("Scored as a prompt, the reference's answers were within {:g} of themselves.\n",
               options.tolerance);
  }
  if (exact) {
    fmt::print("Every answer had the same bits.\n");
  } else {
    fmt::print("Every logprob was within {:g} of the reference.\n", options.tolerance);
  }
  return {};
}

Result<std::vector<Transport>> parse_transports(std::string_view text) {
  std::vector<std::string_view> names;
  for (int index = 0; index <= static_cast<int>(Transport::kPeerBounce); ++index) {
    names.emplace_back(name_of(static_cast<Transport>(index)));
  }
  std::vector<Transport> transports;
  for (const std::string_view piece : split_list(text)) {
    LS_ASSIGN(const int index, parse_choice(piece, names));
    const auto transport = static_cast<Transport>(index);
    if (std::ranges::count(transports, transport) == 0) transports.push_back(transport);
  }
  return transports;
}

Result<std::string> check_devices(const std::string& text) {
  LS_TRY(parse_devices(text));
  return text;
}

}  // namespace

Command verify_command() {
  using Form = Flag::Form;
  const auto o = std::make_shared<VerifyOptions>();
  std::vector<Flag> flags{
      {"model", "MODEL", kModelHelp, verbatim(o->model), Form::kRequired},
      {"ranks", "LIST", "tensor-parallel sizes; the first is the reference [1,2,3,4]",
       parsed(o->ranks, parse_ranks), Form::kList},
      {"layouts", "LIST", "tensor- by expert-parallel sizes [2x2,1x3,2x4,2x1 for experts]",
       parsed(o->layouts, parse_layouts), Form::kList},
      {"transport", "LIST", "of auto, nccl, ucx, peer and peer-bounce [auto]",
       parsed(o->transports, parse_transports), Form::kList},
      {"device", "DEVICE", "as for serve [auto]", parsed(o->device, check_devices)},
      {"load-format", "auto|dummy", "dummy makes up random weights [auto]",
       one_of(o->load_format, {"auto", "dummy"})},
      {"numerics", "exact|fast", "fast is compared with exact, within --tolerance [exact]",
       one_of(o->numerics, {"exact", "fast"})},
      {"tolerance", "X", "how far a logprob of fast, or a rescored Mamba-3's, may be off [0.25]",
       parsed(o->tolerance, parse_number, 0.0, 100.0)},
      {"start-timeout", "SECONDS", "for each server to load [600]",
       parsed(o->start_timeout, parse_seconds, 0.0)},
  };
  for (Flag& flag : kernel_flags(o->engine)) flags.push_back(std::move(flag));
  for (Flag& flag : speculation_flags(o->engine)) flags.push_back(std::move(flag));
  return {"verify", "Check that every way to compute a token gives the same bits", flags,
          [o] { return run_verify(*o); }};
}

}  // namespace lockstep
