#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

// A repository on the hub. Its parts are safe to use in paths.
struct ModelId {
  std::string owner;
  std::string name;
  std::string revision;  // a branch, tag or commit
  std::string tag;       // chooses among GGUF models; may be empty

  std::string repository() const { return owner + "/" + name; }
};

// "owner/name[:tag][@revision]".
std::optional<ModelId> parse_model_id(std::string_view text);

// Whether a name from a server or an index is a relative path that goes nowhere else.
bool stays_inside_folder(const std::string& name);

// A Git SHA-1, which names a commit or a small file; and the SHA-256 that names a large file.
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

}  // namespace lockstep
