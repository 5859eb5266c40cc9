#include "checkpoint/locate.h"

#include "checkpoint/snapshot.h"

namespace lockstep {

namespace fs = std::filesystem;

Result<fs::path> locate_model(std::string_view model, ModelFiles files) {
  std::error_code error;
  const fs::file_status found = fs::status(model, error);
  if (fs::is_directory(found)) {
    const fs::path absolute = fs::absolute(model, error);
    return error ? fs::path(model) : absolute;
  }
  if (fs::exists(found)) {
    return invalid("{} is a file; give the folder that holds config.json and safetensors", model);
  }
  const auto id = parse_model_id(model);
  if (!id) {
    if (error == std::errc::permission_denied) {
      return invalid("cannot read {}: {}", model, error.message());
    }
    return not_found("'{}' is neither a folder nor a Hugging Face id (owner/name[@revision])",
                     model);
  }
  LS_ASSIGN(const HubSettings settings, read_hub_settings());
  auto folder = obtain_snapshot(settings, *id, files);
  if (!folder) return within(model, folder.error());
  return folder;
}

}  // namespace lockstep
