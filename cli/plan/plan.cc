#include "cli/plan/plan.h"

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "checkpoint/config.h"
#include "checkpoint/locate.h"
#include "cli/flags.h"
#include "cli/memory_flags.h"
#include "cli/parallel_flags.h"
#include "cli/plan/report.h"

namespace lockstep {
namespace {

Status run_plan(const PlanOptions& options) {
  if (options.hardware.workers.empty()) {
    return invalid("`lockstep plan` needs --hardware, such as --hardware 8xH100");
  }
  LS_ASSIGN(const auto located, locate_model(options.model, ModelFiles::kConfig));
  LS_ASSIGN(ModelSpec spec, read_model_spec(located));
  LS_ASSIGN(spec, with_options(std::move(spec), options.engine));
  LS_ASSIGN(spec, with_quantization(std::move(spec), options.engine.quantization));
  if (options.engine.max_model_len > spec.max_positions) {
    return invalid("--max-model-len is {}; the model's limit is {}", *options.engine.max_model_len,
                   spec.max_positions);
  }
  const nlohmann::ordered_json report = plan_report(spec, options);
  if (options.json) {
    fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
  } else {
    print_plan(report);
  }
  if (report["shortfall"].is_null()) return {};
  return exhausted("{} of {} replicas fit: {}", report["replicas"].size(),
                   std::max(options.replicas, 1), report["shortfall"].get<std::string>());
}

}  // namespace

Command plan_command() {
  using Form = Flag::Form;
  const auto o = std::make_shared<PlanOptions>();
  std::vector<Flag> flags{
      {"model", "MODEL", kModelHelp, verbatim(o->model), Form::kRequired},
      {"hardware", "HOSTS", "such as 8xH100, 2x4xA100:40G or H200+2xL40S; may be repeated",
       parsed(o->hardware, parse_hardware), Form::kList},
      replicas_flag(o->replicas),
      {"link-bandwidth", "GB/S", "into one rank, for the modelled times [by the hardware]",
       parsed(o->link_gigabytes, parse_number, 0.001, 1e6)},
      {"link-latency", "US", "microseconds for one exchange, likewise",
       parsed(o->link_microseconds, parse_number, 0.0, 1e6)},
      {"json", "", "print one JSON object instead of tables", parsed(o->json, parse_bool),
       Form::kSwitch},
  };
  for (Flag& flag : parallel_flags(o->parallelism, 1024)) flags.push_back(std::move(flag));
  for (Flag& flag : memory_flags(o->engine)) flags.push_back(std::move(flag));
  return {"plan", "Show placement, memory and kernels for stated hardware", flags,
          [o] { return run_plan(*o); }};
}

}  // namespace lockstep
