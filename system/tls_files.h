#pragma once

#include <string>

#include "base/error.h"

namespace lockstep {

// The paths of PEM files, or their contents. Any may be empty.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string authority;

  bool any() const { return !certificate.empty() || !key.empty() || !authority.empty(); }
};

// The flags that give the paths, for errors to name.
struct TlsFlags {
  const char* certificate = "--cluster-tls-cert";
  const char* key = "--cluster-tls-key";
  const char* authority = "--cluster-tls-ca";
};

// A certificate and its key come together or not at all.
Result<TlsFiles> read_tls_files(const TlsFiles& paths, const TlsFlags& flags = {});

}  // namespace lockstep
