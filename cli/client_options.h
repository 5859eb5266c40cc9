#pragma once

#include <string>

#include "system/tls_files.h"

namespace lockstep {

// How a command reaches a running server.
struct ClientOptions {
  std::string address = "127.0.0.1:8001";  // --address: the server's gRPC port
  std::string api_key;                     // --api-key
  bool ssl = false;                        // --ssl; any of the files implies it
  TlsFiles tls;                            // paths: --ssl-certfile, --ssl-keyfile, --ssl-ca-certs
};

}  // namespace lockstep
