#pragma once

#include <filesystem>
#include <string>

#include "base/error.h"

namespace lockstep {

struct HubSettings {
  std::string endpoint;  // no trailing slash
  std::string token;     // may be empty
  std::filesystem::path cache;
  std::string ca_file;    // empty: the system's
  std::string ca_folder;  // likewise
  bool offline = false;
  bool show_progress = true;
  int stall_seconds = 30;  // a transfer that is silent for this long has failed
};

// From the environment variables and token file that huggingface_hub uses.
Result<HubSettings> read_hub_settings();

}  // namespace lockstep
