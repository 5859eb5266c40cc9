#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/byte_size.h"
#include "cli/plan/report.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;
using TextTable = std::vector<std::vector<std::string>>;

std::string format_table(const TextTable& table) {
  std::vector<size_t> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string lines;
  for (const auto& row : table) {
    for (size_t i = 0; i + 1 < row.size(); ++i) lines += fmt::format("{:<{}}  ", row[i], widths[i]);
    lines += row.back() + '\n';
  }
  return lines;
}

std::string text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string size(const Json& bytes) { return fmt::format("{}", ByteSize{bytes.get<int64_t>()}); }

// "host0 cuda:0 cuda:1, host1 cuda:0"
std::string places(const Json& workers) {
  std::string list;
  Json host;
  for (const Json& worker : workers) {
    if (worker["host"] != host) list += (list.empty() ? "" : ", ") + text(host = worker["host"]);
    list += " " + text(worker["device"]);
  }
  return list;
}

Json without_places(Json replica) {
  for (Json& rank : replica["ranks"]) rank["host"] = rank["device"] = nullptr;
  return replica;
}

void print_ranks(const Json& replica) {
  const bool recurrent = replica.contains("state_slots");
  TextTable table{{"rank", "host", "device", "card", "heads", recurrent ? "a slot" : "KV heads",
                   "MLP", "may use", "weights", "working", recurrent ? "states" : "KV cache"}};
  for (int index = 0; const Json& rank : replica["ranks"]) {
    table.push_back(
        {std::to_string(index++), text(rank["host"]), text(rank["device"]), text(rank["card"]),
         text(rank["heads"]), recurrent ? size(rank["slot_bytes"]) : text(rank["kv_heads"]),
         text(rank["intermediate"]), size(rank["usable_bytes"]), size(rank["weight_bytes"]),
         size(rank["working_bytes"]), size(rank["kv_cache_bytes"])});
  }
  if (recurrent) {
    fmt::print("{}There are {} slots of state. A sequence takes one, and may have {} tokens.\n",
               format_table(table), text(replica["state_slots"]), text(replica["max_model_len"]));
  } else {
    fmt::print("{}The KV cache holds {} tokens, and a sequence may have {}.\n", format_table(table),
               text(replica["kv_cache_tokens"]), text(replica["max_model_len"]));
  }
}

void print_experts(const Json& ranks) {
  TextTable table{{"rank", "attention group", "experts", "width of each", "expert weights"}};
  for (int index = 0; const Json& rank : ranks) {
    const Json& experts = rank["experts"];
    const int first = experts["first"].get<int>();
    table.push_back({std::to_string(index++), text(rank["attention_group"]),
                     fmt::format("{}-{}", first, first + experts["count"].get<int>() - 1),
                     text(experts["intermediate"]), size(rank["expert_bytes"])});
  }
  fmt::print("\n{}", format_table(table));
}

void print_expert_kernels(const Json& experts) {
  TextTable table{{"experts of rank 0", "phase", "tokens", "execution", "rows in a tile"}};
  std::string name =
      fmt::format("{} chosen of {}", text(experts["chosen"]), text(experts["experts"]));
  for (const Json& plan : experts["plans"]) {
    table.push_back({std::exchange(name, ""), text(plan["phase"]), text(plan["tokens"]),
                     text(plan["execution"]), text(plan["tile_rows"])});
  }
  fmt::print("\n{}", format_table(table));
}

void print_latent_kernels(const Json& latent) {
  TextTable table{
      {"latent attention of rank 0", "phase", "tokens", "absorb", "attention", "expand"}};
  std::string name =
      fmt::format("{} heads over {} rows", text(latent["heads"]), text(latent["rows"]));
  for (const Json& plan : latent["plans"]) {
    table.push_back({std::exchange(name, ""), text(plan["phase"]), text(plan["tokens"]),
                     text(plan["absorb"]), text(plan["attention"]), text(plan["expand"])});
  }
  fmt::print("\n{}", format_table(table));
  if (!latent["indexer"].is_null())
    fmt::print("The indexer runs as {}.\n", text(latent["indexer"]));
}

void print_pooled_kernels(const Json& kinds) {
  TextTable table{{"pooled attention of rank 0", "rows", "phase", "tokens", "attention"}};
  std::string indexer;
  for (const Json& kind : kinds) {
    std::string name = fmt::format("{} layers, {}", text(kind["layers"]),
                                   kind["rate"] == 0 ? "window alone" : text(kind["rate"]) + ":1");
    std::string rows = text(kind["rows"]);
    for (const Json& plan : kind["plans"]) {
      table.push_back({std::exchange(name, ""), std::exchange(rows, ""), text(plan["phase"]),
                       text(plan["tokens"]), text(plan["attention"])});
    }
    if (!kind["indexer"].is_null()) indexer = text(kind["indexer"]);
  }
  fmt::print("\n{}", format_table(table));
  if (!indexer.empty()) fmt::print("The indexer runs as {}.\n", indexer);
}

void print_recurrent_kernels(const Json& layer) {
  const TextTable table{{"recurrence of rank 0", "mimo_rank", "chunk", "chunk state", "chunk scan"},
                        {text(layer["heads"]) + " heads", text(layer["rank"]), text(layer["chunk"]),
                         text(layer["chunk_state"]), text(layer["chunk_scan"])}};
  fmt::print("\n{}", format_table(table));
}

void print_kernels(const Json& replica) {
  TextTable table{{"matmul of rank 0", "phase", "tokens", "execution", "tiling", "source"}};
  for (const Json& matmul : replica["matmuls"]) {
    std::string name = text(matmul["shape"]);
    for (const Json& plan : matmul["plans"]) {
      for (bool first = true; const Json& launch : plan["launches"]) {
        const bool leads = std::exchange(first, false);
        table.push_back({std::exchange(name, ""), leads ? text(plan["phase"]) : "",
                         leads ? text(plan["tokens"]) : "",
                         text(launch["execution"]) + (plan["fused"] == true ? "" : ", unfused"),
                         text(launch["tiling"]), text(launch["source"])});
      }
    }
  }
  fmt::print("\n{}A worker may measure its way to other choices as it starts.\n",
             format_table(table));
  if (replica.contains("latent_attention"))
    return print_latent_kernels(replica["latent_attention"]);
  if (replica.contains("pooled_attention"))
    return print_pooled_kernels(replica["pooled_attention"]);
  if (replica.contains("recurrence")) return print_recurrent_kernels(replica["recurrence"]);
  TextTable forms{{"attention of rank 0", "heads", "KV heads", "prefill", "decode"}};
  for (const Json& group : replica["attention"]) {
    forms.push_back({group["window"] == 0 ? "full" : "window of " + text(group["window"]),
                     text(group["heads"]), text(group["kv_heads"]), text(group["prefill"]),
                     text(group["decode"])});
  }
  if (replica.contains("key_blocks")) {
    const Json& blocks = replica["key_blocks"];
    forms.push_back(
        {fmt::format("{} blocks of {}", text(blocks["selected"]), text(blocks["block"])),
         text(blocks["heads"]), text(blocks["kv_heads"]), text(blocks["prefill"]),
         text(blocks["decode"])});
  }
  fmt::print("\n{}", format_table(forms));
}

void print_traffic(const Json& all) {
  TextTable table{
      {"traffic into a rank", "exchanges a step", "a token", "a sampled draw", "a greedy draw"}};
  for (const auto& [numerics, traffic] : all.items()) {
    table.push_back({numerics, text(traffic["exchanges_per_step"]),
                     size(traffic["bytes_per_token"]), size(traffic["bytes_per_sampled_draw"]),
                     text(traffic["bytes_per_greedy_draw"]) + " B"});
  }
  fmt::print("\n{}", format_table(table));
}

double total_ms(const Json& time) {
  return time["compute_ms"].get<double>() + time["exchange_ms"].get<double>();
}

std::string step_name(const Json& step) {
  const int drafts = step["drafts"].get<int>();
  if (step["tokens"] != 1 + drafts) return fmt::format("prefill {} tokens", text(step["tokens"]));
  return fmt::format("decode {} at {} tokens{}", text(step["sequences"]), text(step["context"]),
                     drafts > 0 ? fmt::format(", with {} drafted", drafts) : "");
}

void print_steps(const Json& modelled, bool linked) {
  TextTable table{{"modelled step", "compute", "exact", "fast", "exact / fast"}};
  const auto ms = [](double value) { return fmt::format("{:.2f} ms", value); };
  for (const Json& step : modelled["steps"]) {
    const double exact = total_ms(step["exact"]);
    const double fast = total_ms(step["fast"]);
    table.push_back({step_name(step), ms(step["exact"]["compute_ms"].get<double>()), ms(exact),
                     ms(fast), fmt::format("{:.2f}", exact / fast)});
  }
  fmt::print("\n{}Modelled, not measured: compute at the card's ceiling", format_table(table));
  if (linked) {
    fmt::print(", and exchanges at {:g} GB/s and {:g} us each",
               modelled["link_gb_per_s"].get<double>(), modelled["link_latency_us"].get<double>());
  }
  fmt::print(".\n");
}

void print_replica(const Json& replica) {
  const bool linked = replica["ranks"].size() > 1;
  const bool routed = replica["ranks"][0].contains("experts");
  print_ranks(replica);
  if (routed) print_experts(replica["ranks"]);
  if (replica.contains("matmuls")) print_kernels(replica);
  if (replica.contains("experts")) print_expert_kernels(replica["experts"]);
  if (linked) print_traffic(replica["traffic"]);
  if (replica.contains("modelled")) print_steps(replica["modelled"], linked);
  if (routed && (linked || replica.contains("modelled"))) {
    fmt::print(
        "Modelled as if tokens chose experts at random, and every attention group had the same "
        "step.\n");
  }
  fmt::print("\n");
}

}  // namespace

void print_plan(const Json& report) {
  Json previous;
  for (int index = 0; const Json& replica : report["replicas"]) {
    Json shape = without_places(replica);
    if (shape == previous) {
      fmt::print("Replica {}, likewise: {}\n", index++, places(replica["ranks"]));
      continue;
    }
    fmt::print("Replica {}{}\n", index++, replica["shares"].empty() ? "" : ", split unevenly");
    print_replica(replica);
    previous = std::move(shape);
  }
  fmt::print("Spares: {}\n", report["spares"].empty() ? "none" : places(report["spares"]));
}

}  // namespace lockstep
