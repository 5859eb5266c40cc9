#include "checkpoint/snapshot.h"

#include <thread>
#include <vector>

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/remote.h"
#include "checkpoint/weight_files.h"
#include "system/log.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr char kConfig[] = "config.json";
constexpr char kTokenizer[] = "tokenizer.json";
// Files that a model may or may not have, beside the tokenizer.
constexpr const char* kTextExtras[] = {
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/default.jinja",
    "additional_chat_templates/tool_use.jinja",
};

Status check_complete(const HubCache& cache, const std::string& commit, ModelFiles files) {
  const auto settled = [&](const char* name) {
    return cache.has(commit, name) || cache.known_absent(commit, name);
  };
  if (!settled(kConfig)) return not_found("it lacks {}", kConfig);
  if (files >= ModelFiles::kText && !settled(kTokenizer)) {
    return not_found("it lacks {}", kTokenizer);
  }
  if (files == ModelFiles::kWeights) LS_TRY(weight_files(cache.snapshot(commit)));
  return {};
}

Result<fs::path> cached_snapshot(const HubCache& cache, const ModelId& id, ModelFiles files) {
  const auto commit = cache.commit_of(id.revision);
  if (!commit) return not_found("there is no such folder, and the hub cache has no such model");
  if (const Status complete = check_complete(cache, *commit, files); !complete) {
    return within("its copy in the hub cache is incomplete", complete.error());
  }
  return cache.snapshot(*commit);
}

// Brings one commit's files into the cache. Nothing is linked until every blob is there. The files
// that check_complete looks for are linked after the others of their level, and the ref comes
// last, so a run that is cut short leaves nothing that looks complete.
class SnapshotFetch {
 public:
  SnapshotFetch(const HubSettings& settings, const ModelId& id, const HubCache& cache)
      : settings_(settings), id_(id), cache_(cache), remote_(settings, id) {}

  // Fixes the commit. With a cached copy to fall back on, a failing hub is not worth waiting for.
  Status resolve(bool patient) {
    LS_ASSIGN(const Lookup config, look_up(id_.revision, kConfig, patient ? kTries : 1));
    if (config.commit.empty()) {
      return not_found("there is no such folder, and no such model at {}", settings_.endpoint);
    }
    commit_ = config.commit;
    config_ = config.file;
    return {};
  }

  fs::path folder() const { return cache_.snapshot(commit_); }

  Status fetch(ModelFiles files) {
    // A repository may hold only a tokenizer.
    if (!config_ && files != ModelFiles::kText) return not_found("it has no {}", kConfig);
    LS_TRY(want("generation_config.json"));
    if (files >= ModelFiles::kText) {
      for (const char* name : kTextExtras) LS_TRY(want(name));
      LS_TRY(want(kTokenizer));
    }
    if (files == ModelFiles::kWeights) LS_TRY(want_weights());
    if (!config_) cache_.mark_absent(commit_, kConfig);
    if (config_ && !cache_.has(commit_, kConfig)) wanted_.push_back(*config_);

    for (const RemoteFile& file : wanted_) LS_TRY(download(file));
    for (const RemoteFile& file : wanted_) LS_TRY(cache_.link(commit_, file.name, file.hash));
    return cache_.set_commit(id_.revision, commit_);
  }

 private:
  static constexpr int kTries = 3;

  Result<Lookup> look_up(const std::string& revision, const std::string& name, int tries = kTries) {
    for (int tried = 1;; ++tried) {
      auto lookup = remote_.look_up(revision, name);
      if (lookup || lookup.error().code != ErrorCode::kUnavailable) return lookup;
      if (tried == tries) return within("cannot reach the hub", lookup.error());
      std::this_thread::sleep_for(std::chrono::milliseconds(250) * tried);
    }
  }

  // Whether the commit has this file. If so, and the cache lacks it, it joins wanted_.
  Result<bool> want(const std::string& name) {
    if (cache_.has(commit_, name)) return true;
    if (cache_.known_absent(commit_, name)) return false;
    LS_ASSIGN(const Lookup lookup, look_up(commit_, name));
    if (lookup.file) {
      wanted_.push_back(*lookup.file);
    } else if (lookup.commit == commit_) {
      cache_.mark_absent(commit_, name);
    }
    return lookup.file.has_value();
  }

  Status want_weights() {
    LS_ASSIGN(const bool single, want(kSingleWeightsFile));
    if (single) return {};
    const size_t earlier = wanted_.size();
    LS_ASSIGN(const bool sharded, want(kShardIndexFile));
    if (!sharded) {
      return not_found("it has neither {} nor {}; PyTorch .bin and GGUF weights cannot be loaded",
                       kSingleWeightsFile, kShardIndexFile);
    }
    fs::path index = folder() / kShardIndexFile;
    if (wanted_.size() > earlier) {
      LS_TRY(download(wanted_.back()));
      index = cache_.blob(wanted_.back().hash);
    }
    LS_ASSIGN(const std::vector<std::string> shards, read_shard_names(index));
    for (const std::string& shard : shards) {
      LS_ASSIGN(const bool found, want(shard));
      if (!found) return not_found("its {} names {}, which it lacks", kShardIndexFile, shard);
    }
    return {};
  }

  Status download(const RemoteFile& file) {
    return download_blob(remote_, cache_, file, settings_.show_progress);
  }

  const HubSettings& settings_;
  const ModelId& id_;
  const HubCache& cache_;
  Remote remote_;
  std::string commit_;
  std::optional<RemoteFile> config_;
  std::vector<RemoteFile> wanted_;  // in the order of linking
};

}  // namespace

Result<fs::path> obtain_snapshot(const HubSettings& settings, const ModelId& id, ModelFiles files) {
  const HubCache cache(settings.cache, id);
  Result<fs::path> cached = cached_snapshot(cache, id, files);
  if (settings.offline) {
    return cached ? cached : not_found("{} (HF_HUB_OFFLINE is set)", cached.error().message);
  }
  SnapshotFetch fetch(settings, id, cache);
  Status status = fetch.resolve(/*patient=*/!cached);
  if (status) {
    status = fetch.fetch(files);
    if (status) return fetch.folder();
    // Serving an older commit than the hub has just named would be a surprise.
    if (cached && *cached != fetch.folder()) return Failure(status.error());
  } else if (!cached && status.error().code == ErrorCode::kUnavailable) {
    return within(cached.error().message, status.error());
  }
  if (!cached) return Failure(status.error());
  log_warning("using the cached copy of {}: {}", id.repository(), status.error().message);
  return cached;
}

}  // namespace lockstep
