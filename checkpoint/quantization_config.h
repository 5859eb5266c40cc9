#pragma once

#include <filesystem>

#include "base/error.h"
#include "checkpoint/config_fields.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Older releases of NVIDIA's ModelOpt state the quantisation here, and not in config.json.
inline constexpr char kModelOptFile[] = "hf_quant_config.json";

// Sets spec.matrix_types, given the rest of the spec, to what the config's quantization_config, or
// else the folder's kModelOptFile, leads one to expect. Refuses by name anything but FP8,
// and FP4 experts beside it.
Status read_quantization(const std::filesystem::path& folder, const ConfigFields& config,
                         ModelSpec& spec);

}  // namespace lockstep
