#include "coordinator/api/status_page/routes.h"

#include <algorithm>
#include <utility>

#include "coordinator/api/grpc/status_json.h"
#include "coordinator/api/openai/error_reply.h"
#include "coordinator/api/openai/json_writer.h"
#include "coordinator/api/openai/pooled_reply.h"
#include "coordinator/api/status_page/page_files.h"

namespace lockstep {
namespace {

constexpr std::string_view kStatePath = "/status";
constexpr std::string_view kFilePrefix = "/page/";

// With trusted types required and none allowed, the browser refuses to parse any string as markup.
constexpr std::string_view kFileHeaders =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "Cache-Control: no-cache\r\n";
constexpr std::string_view kStateHeaders =
    "X-Content-Type-Options: nosniff\r\n"
    "Cache-Control: no-store\r\n";

const PageFile* file_at(std::string_view path) {
  if (path == "/") path = "/page/index.html";
  if (!path.starts_with(kFilePrefix)) return nullptr;
  const auto files = page_files();
  const auto found = std::ranges::find(files, path.substr(kFilePrefix.size()), &PageFile::name);
  return found == files.end() ? nullptr : &*found;
}

std::string waits_json(const TrafficTotals::Waits& waits) {
  return fmt::format(R"({{"count":{},"seconds":{}}})", waits.count, waits.seconds);
}

std::string totals_json(const TrafficTotals& totals) {
  return fmt::format(
      R"({{"prompt_tokens":{},"generated_tokens":{},"first_token":{},"next_token":{}}})",
      totals.prompt_tokens, totals.generated_tokens, waits_json(totals.first_token),
      waits_json(totals.next_token));
}

}  // namespace

StatusPageRoutes::StatusPageRoutes(Generator& generator, ApiKeys api_keys,
                                   std::function<ClusterStatus()> source, HttpHandler& others)
    : generator_(generator),
      api_keys_(std::move(api_keys)),
      source_(std::move(source)),
      others_(others),
      instance_(generator.draw_number()) {}

std::optional<HttpPart> StatusPageRoutes::answer_head(const HttpRequest& head) {
  const PageFile* file = file_at(head.path);
  if (!source_ || (!file && head.path != kStatePath)) return others_.answer_head(head);
  if (head.method != "GET") return wrong_method(head, "Allow: GET, HEAD\r\n");
  if (file) {
    return HttpPart{.content_type = file->content_type,
                    .headers = kFileHeaders,
                    .body = std::string(file->text)};
  }
  const Status admitted = check_api_key(api_keys_, head.authorization);
  if (!admitted) return error_reply(admitted.error());
  return std::nullopt;
}

// The state grows with the cluster, so it is not written on the thread that streams tokens.
std::unique_ptr<HttpReply> StatusPageRoutes::answer(HttpRequest request, Wake wake) {
  if (request.path != kStatePath) return others_.answer(std::move(request), std::move(wake));
  return start_task_reply(
      generator_, [this](std::string_view /*body*/) { return state(); }, error_reply, {},
      std::move(wake));
}

HttpPart StatusPageRoutes::refuse(std::string_view path, int status, std::string_view reason) {
  return others_.refuse(path, status, reason);
}

Result<HttpPart> StatusPageRoutes::state() const {
  ClusterStatus status = source_();
  // As /health has them: the tokenizer may still be loading, or the ports draining.
  if (const ClusterView here = generator_.view(); !here.ready) {
    status.view.ready = false;
    status.view.phase = here.phase;
  }
  LS_ASSIGN(const std::string cluster, status_json(status));
  std::string name;
  JsonWriter(name).string(generator_.model_name());
  return HttpPart{.headers = kStateHeaders,
                  .body = fmt::format(
                      R"({{"instance":"{:x}","served_model_name":{},"totals":{},"cluster":{}}})",
                      instance_, name, totals_json(generator_.totals()), cluster)};
}

}  // namespace lockstep
