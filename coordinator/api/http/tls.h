#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"
#include "system/tls_files.h"

namespace lockstep {

// A server's identity, and the authority that its clients' certificates must come from, if any.
using TlsContext = std::shared_ptr<SSL_CTX>;

// `pem` holds the contents of the --ssl flags' files, and errors name those flags.
Result<TlsContext> make_tls_context(const TlsFiles& pem);

// The server's end of one TLS connection. It turns bytes into bytes and knows no socket, so that
// one connection class serves with TLS and without.
class TlsSession {
 public:
  enum class State {
    kOpen,
    kEnded,   // the peer will send no more
    kFailed,  // the output may hold an alert that says why
  };

  explicit TlsSession(const TlsContext& context);

  // Takes bytes from the network, and appends what they decrypt to.
  State receive(std::string_view bytes, std::string& text);
  bool established() const;

  // Whether the protocol has something of its own to send.
  bool has_output() const;
  // The bytes for the network: that output, then `text` encrypted.
  std::string seal(std::string_view text);
  // Adds the notice of a clean end to the output.
  void end();

 private:
  void drain(std::string& bytes);

  std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
};

}  // namespace lockstep
