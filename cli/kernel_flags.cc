#include "cli/kernel_flags.h"

#include "cli/flags.h"

namespace lockstep {
namespace {

// In the order of their enumerators.
std::vector<std::string_view> admission_names() { return {"stable", "experimental"}; }
std::vector<std::string_view> vendor_names() { return {"off", "tuned", "forced"}; }
std::vector<std::string_view> decay_names() { return {"heavy-tail", "softplus"}; }

Result<std::optional<DType>> parse_quantization(std::string_view text) {
  LS_ASSIGN(const int index, parse_choice(text, {"none", "q8_0", "fp8"}));
  if (index == 0) return std::nullopt;
  return index == 1 ? DType::kQ8_0 : DType::kFP8;
}

Result<std::optional<DType>> parse_cache_dtype(std::string_view text) {
  LS_ASSIGN(const int index, parse_choice(text, {"auto", "fp8", "fp8_e4m3"}));
  if (index == 0) return std::nullopt;
  return DType::kE4M3;
}

}  // namespace

std::vector<Flag> kernel_flags(EngineOptions& o) {
  return {
      {"quantization", "q8_0|fp8", "quantise unquantised weights as they load [none]",
       parsed(o.quantization, parse_quantization)},
      {"kv-cache-dtype", "auto|fp8", "fp8 keeps keys and values in one byte each [auto]",
       parsed(o.kv_cache_dtype, parse_cache_dtype)},
      {"mamba-decay", "heavy-tail|softplus", "what a Mamba-3 model was trained with [heavy-tail]",
       one_of(o.softplus_decay, decay_names())},
      {"admission", "stable|experimental", "which kernels may be chosen [stable]",
       one_of(o.admission, admission_names())},
      {"vendor-library", "off|tuned|forced", "use cuBLASLt never, where it wins, or always [tuned]",
       one_of(o.vendor, vendor_names())},
  };
}

std::vector<std::string> kernel_arguments(const EngineOptions& o) {
  return {fmt::format("--quantization={}", o.quantization ? name_of(*o.quantization) : "none"),
          fmt::format("--kv-cache-dtype={}", o.kv_cache_dtype ? "fp8" : "auto"),
          fmt::format("--mamba-decay={}", decay_names()[o.softplus_decay ? 1 : 0]),
          fmt::format("--admission={}", admission_names()[static_cast<size_t>(o.admission)]),
          fmt::format("--vendor-library={}", vendor_names()[static_cast<size_t>(o.vendor)])};
}

}  // namespace lockstep
