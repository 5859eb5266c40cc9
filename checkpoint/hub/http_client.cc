#include "checkpoint/hub/http_client.h"

#include <curl/curl.h>

#include <cctype>

#include "base/check.h"

namespace lockstep {
namespace {

constexpr long kConnectSeconds = 10;

// What libcurl's callbacks share during one request.
struct Transfer {
  const BodySink* sink = nullptr;
  CURL* curl = nullptr;
  HttpResponse response;
  Status sink_status;
};

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

size_t on_header(char* data, size_t, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const std::string_view line(data, size);
  // A proxy's answer, or an interim one, may come before the real response.
  if (line.starts_with("HTTP/")) {
    long status = 0;
    curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &status);
    transfer.response = {.status = static_cast<int>(status)};
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    std::string name(line.substr(0, colon));
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    transfer.response.headers[name] = trimmed(line.substr(colon + 1));
  }
  return size;
}

size_t on_body(char* data, size_t, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  if (!transfer.sink || !transfer.response.ok()) return size;
  transfer.sink_status = (*transfer.sink)(transfer.response, std::as_bytes(std::span(data, size)));
  return transfer.sink_status ? size : 0;
}

// "scheme host port", or empty for a malformed URL.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  std::string origin;
  for (const CURLUPart part : {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT}) {
    char* text = nullptr;
    if (curl_url_get(parsed.get(), part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) return {};
    origin.append(text).push_back(' ');
    curl_free(text);
  }
  return origin;
}

void configure(CURL* curl, const HubSettings& settings) {
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{settings.stall_seconds});
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
  }
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const HubSettings& settings)
    : settings_(settings), curl_(curl_easy_init(), curl_easy_cleanup) {
  LS_CHECK(curl_ != nullptr);
}

Result<HttpResponse> HttpClient::head(const std::string& url) { return perform(url, 0, nullptr); }

Result<HttpResponse> HttpClient::get(const std::string& url, int64_t offset, const BodySink& sink) {
  return perform(url, offset, &sink);
}

Result<HttpResponse> HttpClient::perform(const std::string& url, int64_t offset,
                                         const BodySink* sink) {
  CURL* curl = curl_.get();
  Transfer transfer{.sink = sink, .curl = curl};
  char detail[CURL_ERROR_SIZE] = "";
  configure(curl, settings_);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, sink ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
  if (offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
  if (!settings_.token.empty() && origin_of(url) == origin_of(settings_.endpoint)) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  LS_TRY(transfer.sink_status);
  if (code != CURLE_OK) return unavailable("{}", *detail ? detail : curl_easy_strerror(code));
  char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect) transfer.response.redirect = redirect;
  return transfer.response;
}

std::string url_encode(std::string_view text, std::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::isalnum(byte) || std::string_view("-._~").find(c) != std::string_view::npos ||
        keep.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", byte);
    }
  }
  return encoded;
}

}  // namespace lockstep
