#include "system/tls_files.h"

#include <string_view>

#include "system/text_file.h"

namespace lockstep {
namespace {

Result<std::string> read_pem(const std::string& path, const char* flag, std::string_view label) {
  if (path.empty()) return path;
  auto text = read_text_file(path);
  if (!text) return within(flag, text.error());
  if (text->find(fmt::format("{}-----", label)) == std::string::npos) {
    return invalid("{}: {} holds no {} in PEM form", flag, path, label);
  }
  return text;
}

}  // namespace

Result<TlsFiles> read_tls_files(const TlsFiles& paths, const TlsFlags& flags) {
  if (paths.certificate.empty() != paths.key.empty()) {
    return invalid("{} and {} must be given together", flags.certificate, flags.key);
  }
  TlsFiles files;
  LS_ASSIGN(files.certificate, read_pem(paths.certificate, flags.certificate, "CERTIFICATE"));
  LS_ASSIGN(files.key, read_pem(paths.key, flags.key, "PRIVATE KEY"));
  LS_ASSIGN(files.authority, read_pem(paths.authority, flags.authority, "CERTIFICATE"));
  return files;
}

}  // namespace lockstep
