#include "checkpoint/hub/remote.h"

#include <charconv>
#include <nlohmann/json.hpp>

namespace lockstep {
namespace {

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxListingBytes = 16 << 20;

// Repeats `request` along redirects, until a response has none.
Result<HttpResponse> follow(
    std::string url, const std::function<Result<HttpResponse>(const std::string&)>& request) {
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    LS_ASSIGN(HttpResponse response, request(url));
    if (response.redirect.empty()) return response;
    if (url.starts_with("https://") && !response.redirect.starts_with("https://")) {
      return invalid("the hub redirected from HTTPS to an insecure address");
    }
    url = response.redirect;
  }
  return invalid("the hub redirected more than {} times", kMaxRedirects);
}

std::string hash_in(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// -1 if `text` does not begin with a size.
int64_t size_in(std::string_view text) {
  int64_t size = -1;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size;
}

// Where in the file a response's body begins. A server may ignore the range that was asked for.
int64_t body_offset(const HttpResponse& response) {
  if (response.status != 206) return 0;
  const std::string range = response.header("content-range");  // "bytes 100-199/200"
  return size_in(std::string_view(range).substr(range.find(' ') + 1));
}

// Empty if `object` has no such string.
std::string text_in(const nlohmann::json& object, const char* key) {
  const auto field = object.find(key);
  return field != object.end() && field->is_string() ? field->get<std::string>() : "";
}

}  // namespace

Remote::Remote(const HubSettings& settings, ModelId id)
    : settings_(settings), id_(std::move(id)), http_(settings) {}

Result<Lookup> Remote::look_up(const std::string& revision, const std::string& name) {
  std::string commit;
  const auto head = [&](const std::string& url) {
    auto answer = http_.head(url);
    if (!answer) return answer;
    if (commit.empty()) commit = answer->header("x-repo-commit");
    // A redirect to the storage network describes the file; the storage's own ETag does not.
    if (!answer->redirect.empty() && !answer->header("x-linked-size").empty()) {
      answer->redirect.clear();
      answer->status = 200;
    }
    return answer;
  };
  LS_ASSIGN(const HttpResponse response, follow(url_of(revision, name), head));

  const std::string code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) {
    return Lookup{.commit = !code.empty() && is_sha1(commit) ? commit : ""};
  }
  if (!response.ok()) return refusal(response);
  const auto linked_or = [&](const char* linked, const char* plain) {
    return response.header(response.headers.contains(linked) ? linked : plain);
  };
  const RemoteFile file{.commit = is_sha1(revision) ? revision : commit,
                        .name = name,
                        .hash = hash_in(linked_or("x-linked-etag", "etag")),
                        .size = size_in(linked_or("x-linked-size", "content-length"))};
  if (!is_sha1(file.commit) || !(is_sha1(file.hash) || is_sha256(file.hash)) || file.size < 0) {
    return invalid("{} gave no valid commit, hash and size for {}; is it a Hugging Face hub?",
                   settings_.endpoint, name);
  }
  return Lookup{.file = file, .commit = file.commit};
}

Result<RemoteListing> Remote::list(const std::string& revision) {
  std::string body;
  const BodySink sink = [&](const HttpResponse&, std::span<const std::byte> bytes) -> Status {
    body.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (body.size() <= kMaxListingBytes) return {};
    return invalid("its list of files is over the limit of {} bytes", kMaxListingBytes);
  };
  const auto get = [&](const std::string& url) { return http_.get(url, 0, sink); };
  LS_ASSIGN(const HttpResponse response,
            follow(fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, id_.repository(),
                               url_encode(revision)),
                   get));
  if (!response.ok()) return refusal(response);
  const auto model = nlohmann::json::parse(body, nullptr, false);
  RemoteListing listing{.commit = is_sha1(revision) ? revision : text_in(model, "sha")};
  const auto files = model.find("siblings");
  if (!is_sha1(listing.commit) || files == model.end() || !files->is_array()) {
    return invalid("{} gave no valid list of files; is it a Hugging Face hub?", settings_.endpoint);
  }
  for (const nlohmann::json& file : *files) {
    std::string name = text_in(file, "rfilename");
    if (stays_inside_folder(name)) listing.names.push_back(std::move(name));
  }
  return listing;
}

Status Remote::continue_download(const RemoteFile& file, const BinaryFile& target,
                                 const std::function<void(int64_t)>& on_size) {
  const int64_t had = target.size();
  std::optional<int64_t> position;
  const BodySink sink = [&](const HttpResponse& from, std::span<const std::byte> bytes) -> Status {
    if (!position) position = body_offset(from);
    if (*position < 0 || *position > target.size()) return invalid("the hub sent the wrong range");
    if (std::ssize(bytes) > file.size - *position) {
      return invalid("the hub sent more than the {} bytes that it announced", file.size);
    }
    LS_TRY(target.write(*position, bytes));
    *position += std::ssize(bytes);
    on_size(*position);
    return {};
  };
  const auto get = [&](const std::string& url) { return http_.get(url, had, sink); };
  LS_ASSIGN(const HttpResponse response, follow(url_of(file.commit, file.name), get));
  if (!response.ok()) return refusal(response);
  if (target.size() < file.size) {
    return unavailable("the hub sent {} of {} bytes", target.size(), file.size);
  }
  return {};
}

std::string Remote::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_.repository(),
                     url_encode(revision), url_encode(name, "/"));
}

Failure Remote::refusal(const HttpResponse& response) const {
  const std::string code = response.header("x-error-code");
  const char* advice = settings_.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN has access";
  if (code == "GatedRepo") {
    return denied("the model is gated: accept its terms at {}/{}, and {}", settings_.endpoint,
                  id_.repository(), advice);
  }
  if (code == "RevisionNotFound") return not_found("it has no revision '{}'", id_.revision);
  // The hub answers alike for a private model and for none.
  if (code == "RepoNotFound" || response.status == 401) {
    return not_found(
        "there is no such file or folder, and no such model at {} (if it is private, {})",
        settings_.endpoint, advice);
  }
  const std::string answer =
      fmt::format("{} answered with HTTP status {}", settings_.endpoint, response.status);
  if (response.status == 403) return denied("{}; {}", answer, advice);
  if (response.status == 408 || response.status == 429 || response.status >= 500) {
    return unavailable("{}", answer);
  }
  return invalid("{}", answer);
}

}  // namespace lockstep
