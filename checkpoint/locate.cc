#include "checkpoint/locate.h"

#include "checkpoint/gguf/file_names.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/snapshot.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Links are kept, since a model's other files are beside the link and not its target.
fs::path absolute_of(std::string_view path) {
  std::error_code error;
  fs::path absolute = fs::absolute(path, error);
  return error ? fs::path(path) : absolute;
}

Result<fs::path> first_part_of(const fs::path& file) {
  fs::path first = gguf_parts(file.string())[0];
  LS_TRY(BinaryFile::open(first));
  return first;
}

// Some tools keep GGUF files under other names.
Result<fs::path> locate_file(const fs::path& path) {
  LS_ASSIGN(const BinaryFile file, BinaryFile::open(path));
  if (path.extension() == ".gguf" || has_gguf_magic(file)) return first_part_of(path);
  return invalid(
      "{} is a file, and not GGUF; give the folder that holds config.json and the weights",
      path.string());
}

Result<fs::path> locate_in_folder(const fs::path& folder, std::string_view tag) {
  std::error_code error;
  std::vector<std::string> names;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    names.push_back(at->path().filename().string());
  }
  const std::vector<std::string> models = gguf_models(names);
  if (tag.empty() && (models.empty() || names_safetensors(names))) return folder;
  const Result<std::string> chosen = choose_gguf(models, tag);
  if (!chosen) return within(folder.string(), chosen.error());
  return first_part_of(folder / *chosen);
}

}  // namespace

Result<fs::path> locate_model(std::string_view model, ModelFiles files) {
  std::error_code error;
  const fs::file_status found = fs::status(model, error);
  if (fs::is_directory(found)) return locate_in_folder(absolute_of(model), "");
  if (fs::exists(found)) return locate_file(absolute_of(model));
  if (const size_t colon = model.rfind(':'); colon != std::string_view::npos) {
    if (std::error_code ignored; fs::is_directory(model.substr(0, colon), ignored)) {
      return locate_in_folder(absolute_of(model.substr(0, colon)), model.substr(colon + 1));
    }
  }
  const auto id = parse_model_id(model);
  if (!id) {
    if (error == std::errc::permission_denied) {
      return invalid("cannot read {}: {}", model, error.message());
    }
    if (model.ends_with(".gguf")) return not_found("{} does not exist", model);
    return not_found(
        "'{}' is neither a folder nor a Hugging Face id (owner/name[:quantization][@revision])",
        model);
  }
  LS_ASSIGN(const HubSettings settings, read_hub_settings());
  auto located = obtain_snapshot(settings, *id, files);
  if (!located) return within(model, located.error());
  return located;
}

}  // namespace lockstep
