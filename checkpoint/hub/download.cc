#include "checkpoint/hub/download.h"

#include <openssl/evp.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "checkpoint/hub/progress.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxFruitlessTries = 4;
constexpr std::chrono::milliseconds kFirstPause{125};

// The hash of `contents`, of the kind that names `file`.
Result<std::string> hash_of(const BinaryFile& contents, const RemoteFile& file) {
  const bool git = is_sha1(file.hash);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!state || !EVP_DigestInit_ex(state.get(), git ? EVP_sha1() : EVP_sha256(), nullptr)) {
    return internal_error("OpenSSL cannot compute {}", git ? "SHA-1" : "SHA-256");
  }
  if (git) {
    const std::string header = fmt::format("blob {}", file.size);
    EVP_DigestUpdate(state.get(), header.c_str(), header.size() + 1);  // with its NUL
  }
  std::vector<std::byte> buffer(1 << 20);
  for (int64_t offset = 0; offset < file.size; offset += std::ssize(buffer)) {
    const auto chunk = std::span(buffer).first(std::min(std::ssize(buffer), file.size - offset));
    LS_TRY(contents.read(offset, chunk));
    EVP_DigestUpdate(state.get(), chunk.data(), chunk.size());
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  EVP_DigestFinal_ex(state.get(), digest, &size);
  std::string hex;
  for (const unsigned char byte : std::span(digest, size)) hex += fmt::format("{:02x}", byte);
  return hex;
}

Status check_space(const BinaryFile& partial, const RemoteFile& file) {
  std::error_code error;
  const fs::space_info space = fs::space(partial.path(), error);
  const int64_t needed = file.size - partial.size();
  // Some network file systems report no capacity at all.
  if (error || space.capacity == 0 || space.available >= static_cast<uintmax_t>(needed)) return {};
  return exhausted("it needs {} more, but {} has {} free; set HF_HOME to a larger disk",
                   readable_size(needed), partial.path().parent_path().string(),
                   readable_size(static_cast<int64_t>(space.available)));
}

// Retries for as long as tries bring new bytes.
Status fill(Remote& remote, const RemoteFile& file, const BinaryFile& partial, bool show_progress) {
  LS_TRY(check_space(partial, file));
  std::optional<DownloadProgress> progress;
  if (show_progress) progress.emplace(file.name, partial.size(), file.size);
  for (int fruitless = 0; partial.size() < file.size;) {
    const int64_t had = partial.size();
    const Status status = remote.continue_download(file, partial, [&](int64_t size) {
      if (progress) progress->update(size);
    });
    if (status) break;
    fruitless = partial.size() > had ? 0 : fruitless + 1;
    if (status.error().code != ErrorCode::kUnavailable || fruitless == kMaxFruitlessTries) {
      return status;
    }
    std::this_thread::sleep_for(kFirstPause * (1 << fruitless));
  }
  return {};
}

Status fill_and_verify(Remote& remote, const RemoteFile& file, const BinaryFile& partial,
                       bool show_progress) {
  if (partial.size() > file.size) LS_TRY(partial.resize(0));
  const bool resumed = partial.size() > 0;
  LS_TRY(fill(remote, file, partial, show_progress));
  LS_ASSIGN(const std::string hash, hash_of(partial, file));
  if (hash == file.hash) return partial.sync();
  LS_TRY(partial.resize(0));
  // The damage may be in what an earlier run left.
  if (resumed) return fill_and_verify(remote, file, partial, show_progress);
  return unavailable("its hash is {}, but the hub announced {}", hash, file.hash);
}

bool is_whole(const fs::path& blob, const RemoteFile& file) {
  std::error_code ignored;
  return fs::file_size(blob, ignored) == static_cast<uintmax_t>(file.size);
}

}  // namespace

Status download_blob(Remote& remote, const HubCache& cache, const RemoteFile& file,
                     bool show_progress) {
  const fs::path blob = cache.blob(file.hash);
  if (is_whole(blob, file)) return {};
  LS_ASSIGN(const BinaryFile lock, cache.lock_blob(file.hash));
  if (is_whole(blob, file)) return {};

  LS_ASSIGN(const BinaryFile partial, BinaryFile::open_or_create(blob.string() + ".incomplete"));
  if (const Status filled = fill_and_verify(remote, file, partial, show_progress); !filled) {
    return within(fmt::format("cannot download {}", file.name), filled.error());
  }
  std::error_code error;
  fs::rename(partial.path(), blob, error);
  if (error && !is_whole(blob, file)) {
    return internal_error("cannot write {}: {}", blob.string(), error.message());
  }
  return {};
}

}  // namespace lockstep
