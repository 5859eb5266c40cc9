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

// Reads the files of the --cluster-tls flags. A certificate and its key come together or not at
// all.
Result<TlsFiles> read_tls_files(const TlsFiles& paths);

}  // namespace lockstep
