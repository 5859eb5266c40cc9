#include "checkpoint/snapshot.h"

#include <thread>
#include <vector>

#include "checkpoint/gguf/file_names.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/remote.h"
#include "checkpoint/quantization_config.h"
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

// Of a GGUF model, the path of its first part.
Result<fs::path> cached_gguf(const HubCache& cache, const std::string& commit,
                             std::span<const std::string> models, const std::string& tag) {
  LS_ASSIGN(const std::string first, choose_gguf(models, tag));
  for (const std::string& part : gguf_parts(first)) {
    if (!cache.has(commit, part)) return not_found("it lacks {}", part);
  }
  return cache.snapshot(commit) / first;
}

Result<fs::path> cached_snapshot(const HubCache& cache, const ModelId& id, ModelFiles files) {
  const auto commit = cache.commit_of(id.revision);
  if (!commit)
    return not_found("there is no such file or folder, and the hub cache has no such model");
  const std::vector<std::string> models = gguf_models(cache.names(*commit));
  if (!id.tag.empty() || (!models.empty() && !cache.has(*commit, kConfig))) {
    Result<fs::path> first = cached_gguf(cache, *commit, models, id.tag);
    return first ? first : within("its copy in the hub cache will not do", first.error());
  }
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
    const int tries = patient ? kTries : 1;
    if (id_.tag.empty()) {
      LS_ASSIGN(const Lookup config, look_up(id_.revision, kConfig, tries));
      commit_ = config.commit;
      config_ = config.file;
      if (config_) return {};
    }
    if (const Result<RemoteListing> listing = list(id_.revision, tries)) {
      commit_ = listing->commit;
      models_ = gguf_models(listing->names);
    } else if (!id_.tag.empty() || listing.error().code == ErrorCode::kUnavailable) {
      return Failure(listing.error());
    }
    if (!commit_.empty()) return {};
    return not_found("there is no such file or folder, and no such model at {}",
                     settings_.endpoint);
  }

  fs::path folder() const { return cache_.snapshot(commit_); }
  bool is_gguf() const { return !id_.tag.empty() || !models_.empty(); }

  Result<fs::path> fetch_gguf() {
    LS_ASSIGN(const std::string first, choose_gguf(models_, id_.tag));
    for (const std::string& part : gguf_parts(first)) {
      LS_ASSIGN(const bool found, want(part));
      if (!found) return not_found("it lacks {}", part);
    }
    LS_TRY(bring_wanted());
    return folder() / first;
  }

  Result<fs::path> fetch_folder(ModelFiles files) {
    // A repository may hold only a tokenizer.
    if (!config_ && files != ModelFiles::kText) return not_found("it has no {}", kConfig);
    LS_TRY(want("generation_config.json"));
    LS_TRY(want(kModelOptFile));
    if (files >= ModelFiles::kText) {
      for (const char* name : kTextExtras) LS_TRY(want(name));
      LS_ASSIGN(const bool has_tokenizer, want(kTokenizer));
      if (config_ && !has_tokenizer) LS_TRY(refuse_untagged_gguf());
    }
    if (files == ModelFiles::kWeights) LS_TRY(want_weights());
    if (!config_) cache_.mark_absent(commit_, kConfig);
    if (config_ && !cache_.has(commit_, kConfig)) wanted_.push_back(*config_);
    LS_TRY(bring_wanted());
    return folder();
  }

 private:
  static constexpr int kTries = 3;

  template <class Ask>
  static std::invoke_result_t<Ask> retried(int tries, const Ask& ask) {
    for (int tried = 1;; ++tried) {
      auto answer = ask();
      if (answer || answer.error().code != ErrorCode::kUnavailable) return answer;
      if (tried == tries) return within("cannot reach the hub", answer.error());
      std::this_thread::sleep_for(std::chrono::milliseconds(250) * tried);
    }
  }

  Result<Lookup> look_up(const std::string& revision, const std::string& name, int tries = kTries) {
    return retried(tries, [&] { return remote_.look_up(revision, name); });
  }

  Result<RemoteListing> list(const std::string& revision, int tries) {
    return retried(tries, [&] { return remote_.list(revision); });
  }

  // Some GGUF repositories also hold the original's config.json. A caller that wants only that has
  // been given the folder, so another that wants more must not be given a different model.
  Status refuse_untagged_gguf() {
    const Result<RemoteListing> listing = list(commit_, 1);
    if (!listing || names_safetensors(listing->names)) return {};
    const std::vector<std::string> models = gguf_models(listing->names);
    if (models.empty()) return {};
    return invalid("its weights are GGUF; end the name with one of {}", gguf_tags(models));
  }

  Status bring_wanted() {
    for (const RemoteFile& file : wanted_) LS_TRY(download(file));
    for (const RemoteFile& file : wanted_) LS_TRY(cache_.link(commit_, file.name, file.hash));
    return cache_.set_commit(id_.revision, commit_);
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
    for (const WeightsFormat& format : kWeightsFormats) {
      LS_ASSIGN(const bool found, want_weights_in(format));
      if (found) return {};
    }
    LS_TRY(refuse_untagged_gguf());
    return not_found("it has {}", none_of_the_weight_files());
  }

  Result<bool> want_weights_in(const WeightsFormat& format) {
    LS_ASSIGN(const bool single, want(format.single));
    if (single) return true;
    const size_t earlier = wanted_.size();
    LS_ASSIGN(const bool sharded, want(format.index));
    if (!sharded) return false;
    fs::path index = folder() / format.index;
    if (wanted_.size() > earlier) {
      LS_TRY(download(wanted_.back()));
      index = cache_.blob(wanted_.back().hash);
    }
    LS_ASSIGN(const std::vector<std::string> shards, read_shard_names(index));
    for (const std::string& shard : shards) {
      LS_ASSIGN(const bool found, want(shard));
      if (!found) return not_found("its {} names {}, which it lacks", format.index, shard);
    }
    return true;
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
  std::vector<std::string> models_;  // GGUF; listed only if there is a tag, or no config
  std::vector<RemoteFile> wanted_;   // in the order of linking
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
    Result<fs::path> fetched = fetch.is_gguf() ? fetch.fetch_gguf() : fetch.fetch_folder(files);
    // It would be a surprise to serve an older commit than the hub has just named, or whichever of
    // several GGUF models happens to be cached.
    if (fetched || fetch.is_gguf() || cached != fetch.folder()) return fetched;
    status = Failure(fetched.error());
  } else if (!cached && status.error().code == ErrorCode::kUnavailable) {
    return within(cached.error().message, status.error());
  }
  if (!cached) return Failure(status.error());
  log_warning("using the cached copy of {}: {}", id.repository(), status.error().message);
  return cached;
}

}  // namespace lockstep
