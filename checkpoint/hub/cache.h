#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/hub/model_id.h"
#include "system/binary_file.h"

namespace lockstep {

// One repository's part of the cache that huggingface_hub keeps:
//   models--OWNER--NAME/blobs/HASH               contents
//   models--OWNER--NAME/snapshots/COMMIT/FILE    a relative link to a blob
//   models--OWNER--NAME/refs/REVISION            a commit
//   models--OWNER--NAME/.no_exist/COMMIT/FILE    says that the commit has no such file
//   .locks/models--OWNER--NAME/HASH.lock         held while the blob is downloaded
// Links and refs appear by renaming, so no reader sees half of one.
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, const ModelId& id);

  std::filesystem::path blob(const std::string& hash) const;
  std::filesystem::path snapshot(const std::string& commit) const;

  std::optional<std::string> commit_of(const std::string& revision) const;
  bool has(const std::string& commit, const std::string& name) const;
  std::vector<std::string> names(const std::string& commit) const;  // all that it has
  bool known_absent(const std::string& commit, const std::string& name) const;

  Status set_commit(const std::string& revision, const std::string& commit) const;
  Status link(const std::string& commit, const std::string& name, const std::string& hash) const;
  // Only saves a request next time, so a read-only cache is no error.
  void mark_absent(const std::string& commit, const std::string& name) const;

  // Waits for any other process that is downloading the blob, and makes the blob's folder.
  // Closing the returned file releases the lock.
  Result<BinaryFile> lock_blob(const std::string& hash) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace lockstep
