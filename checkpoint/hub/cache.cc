#include "checkpoint/hub/cache.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <functional>
#include <random>

#include "system/log.h"
#include "system/text_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

Status make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) return {};
  return invalid("cannot create {}: {}; set HF_HOME to a writable folder", folder.string(),
                 error.message());
}

// Has `make` create a file in `scratch`, then renames it to `target`.
Status publish(const fs::path& scratch, const fs::path& target,
               const std::function<Status(const fs::path&)>& make) {
  LS_TRY(make_folder(target.parent_path()));
  const fs::path draft = scratch / fmt::format("{:08x}.incomplete", std::random_device()());
  Status status = make(draft);
  std::error_code error;
  if (status) fs::rename(draft, target, error);
  if (error) status = internal_error("cannot write {}: {}", target.string(), error.message());
  if (!status) fs::remove(draft, error);
  return status;
}

bool is_unlinked(const BinaryFile& file) {
  struct stat status{};
  return fstat(file.descriptor(), &status) == 0 && status.st_nlink == 0;
}

}  // namespace

HubCache::HubCache(const fs::path& root, const ModelId& id) {
  std::error_code ignored;
  const fs::path absolute = fs::absolute(root, ignored);
  folder_ = absolute / fmt::format("models--{}--{}", id.owner, id.name);
  locks_ = absolute / ".locks" / folder_.filename();
}

fs::path HubCache::blob(const std::string& hash) const { return folder_ / "blobs" / hash; }

fs::path HubCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_sha1(revision)) return revision;
  std::string commit = read_text_file(folder_ / "refs" / revision).value_or("");
  std::erase(commit, '\n');
  return is_sha1(commit) ? std::optional(commit) : std::nullopt;
}

bool HubCache::has(const std::string& commit, const std::string& name) const {
  std::error_code ignored;
  return fs::is_regular_file(snapshot(commit) / name, ignored);
}

std::vector<std::string> HubCache::names(const std::string& commit) const {
  const fs::path folder = snapshot(commit);
  std::vector<std::string> names;
  std::error_code error;
  for (fs::recursive_directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error)) {
    std::string name = at->path().lexically_relative(folder).string();
    if (has(commit, name)) names.push_back(std::move(name));
  }
  return names;
}

bool HubCache::known_absent(const std::string& commit, const std::string& name) const {
  std::error_code ignored;
  return fs::exists(folder_ / ".no_exist" / commit / name, ignored);
}

Status HubCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return {};
  return publish(folder_, folder_ / "refs" / revision, [&](const fs::path& draft) -> Status {
    LS_ASSIGN(const BinaryFile file, BinaryFile::open_or_create(draft));
    LS_TRY(file.write(0, std::as_bytes(std::span(commit))));
    return file.sync();
  });
}

Status HubCache::link(const std::string& commit, const std::string& name,
                      const std::string& hash) const {
  const fs::path target = (snapshot(commit) / name).lexically_normal();
  return publish(folder_, target, [&](const fs::path& draft) -> Status {
    std::error_code error;
    const fs::path contents = blob(hash).lexically_normal();
    fs::create_symlink(contents.lexically_relative(target.parent_path()), draft, error);
    // Some network and Windows file systems have no links.
    if (error) fs::copy_file(contents, draft, error);
    if (error) return internal_error("cannot write {}: {}", target.string(), error.message());
    return {};
  });
}

void HubCache::mark_absent(const std::string& commit, const std::string& name) const {
  const fs::path marker = folder_ / ".no_exist" / commit / name;
  if (!make_folder(marker.parent_path()) || !BinaryFile::open_or_create(marker)) {
    log_debug("cannot write {}", marker.string());
  }
}

Result<BinaryFile> HubCache::lock_blob(const std::string& hash) const {
  LS_TRY(make_folder(blob(hash).parent_path()));
  LS_TRY(make_folder(locks_));
  while (true) {
    LS_ASSIGN(BinaryFile lock, BinaryFile::open_or_create(locks_ / (hash + ".lock")));
    // Where the file system has no locks, both writers put the same bytes at the same offsets, and
    // the hash is still checked.
    if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      log_info("waiting for another download, which holds {}", lock.path().string());
      if (flock(lock.descriptor(), LOCK_EX) != 0 && errno == EINTR) continue;
    }
    // Python's filelock may remove the file as it releases it.
    if (!is_unlinked(lock)) return lock;
  }
}

}  // namespace lockstep
