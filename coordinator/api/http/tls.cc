#include "coordinator/api/http/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <array>
#include <vector>

#include "base/check.h"
#include "system/log.h"

namespace lockstep {
namespace {

constexpr size_t kRecordBytes = 16 << 10;
// Of the protocol's own messages. More than this means a peer that asks and does not read.
constexpr size_t kMaxOutputBytes = 256 << 10;

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

Bio reader_of(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

// Without this, OpenSSL would wait for a passphrase on the terminal.
int no_passphrase(char*, int, int, void*) { return -1; }

std::string take_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason ? reason : "no reason was given";
}

Result<std::vector<Certificate>> read_certificates(const std::string& pem, const char* flag) {
  const Bio reader = reader_of(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, no_passphrase, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  if (certificates.empty() || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return invalid("{}: certificate {} is damaged: {}", flag, certificates.size() + 1,
                   take_reason());
  }
  ERR_clear_error();
  return certificates;
}

Status use_chain(SSL_CTX* context, const std::string& pem) {
  LS_ASSIGN(const auto chain, read_certificates(pem, "--ssl-certfile"));
  bool usable = SSL_CTX_use_certificate(context, chain[0].get()) == 1;
  for (size_t i = 1; usable && i < chain.size(); ++i) {
    usable = SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  }
  if (!usable) return invalid("--ssl-certfile cannot be used: {}", take_reason());
  if (X509_cmp_current_time(X509_get0_notAfter(chain[0].get())) < 0) {
    log_warning("the certificate of --ssl-certfile has expired, so clients will refuse it");
  }
  return {};
}

Status use_key(SSL_CTX* context, const std::string& pem) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, no_passphrase, nullptr),
      EVP_PKEY_free);
  if (!key && pem.find("ENCRYPTED") != std::string::npos) {
    return invalid("--ssl-keyfile has a passphrase; `openssl pkey` writes a copy without one");
  }
  if (!key) return invalid("--ssl-keyfile is damaged: {}", take_reason());
  if (X509_check_private_key(SSL_CTX_get0_certificate(context), key.get()) != 1) {
    return invalid("--ssl-keyfile is not the key of the first certificate in --ssl-certfile");
  }
  if (SSL_CTX_use_PrivateKey(context, key.get()) != 1) {
    return invalid("--ssl-keyfile cannot be used: {}", take_reason());
  }
  return {};
}

Status require_certificates(SSL_CTX* context, const std::string& pem) {
  LS_ASSIGN(const auto authorities, read_certificates(pem, "--ssl-ca-certs"));
  for (const Certificate& authority : authorities) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get()) != 1) {
      return invalid("--ssl-ca-certs cannot be used: {}", take_reason());
    }
  }
  // As on the gRPC port, an intermediate authority may be what is trusted.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without a name for its sessions, OpenSSL fails every client that resumes one.
  constexpr unsigned char kName[] = "lockstep";
  SSL_CTX_set_session_id_context(context, kName, sizeof kName);
  return {};
}

}  // namespace

Result<TlsContext> make_tls_context(const TlsFiles& pem) {
  if (pem.certificate.empty()) {
    return invalid("--ssl-ca-certs needs --ssl-certfile and --ssl-keyfile");
  }
  ERR_clear_error();
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) return internal_error("cannot set up TLS: {}", take_reason());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(context.get(), "ECDHE+AESGCM:ECDHE+CHACHA20");  // of TLS 1.2
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);  // clients keep tickets
  LS_TRY(use_chain(context.get(), pem.certificate));
  LS_TRY(use_key(context.get(), pem.key));
  if (!pem.authority.empty()) LS_TRY(require_certificates(context.get(), pem.authority));
  return context;
}

TlsSession::TlsSession(const TlsContext& context) : ssl_(SSL_new(context.get()), SSL_free) {
  LS_CHECK(ssl_ != nullptr);
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(ssl_.get());
}

TlsSession::State TlsSession::receive(std::string_view bytes, std::string& text) {
  ERR_clear_error();  // SSL_get_error() reads the thread's queue, which all sessions share
  BIO_write(SSL_get_rbio(ssl_.get()), bytes.data(), static_cast<int>(bytes.size()));
  std::array<char, kRecordBytes> record;
  int count = 0;
  while ((count = SSL_read(ssl_.get(), record.data(), record.size())) > 0) {
    text.append(record.data(), count);
  }
  const int outcome = SSL_get_error(ssl_.get(), count);
  if (BIO_ctrl_pending(SSL_get_wbio(ssl_.get())) > kMaxOutputBytes) return State::kFailed;
  if (outcome == SSL_ERROR_WANT_READ) return State::kOpen;
  return outcome == SSL_ERROR_ZERO_RETURN ? State::kEnded : State::kFailed;
}

bool TlsSession::established() const { return SSL_is_init_finished(ssl_.get()); }

bool TlsSession::has_output() const { return BIO_ctrl_pending(SSL_get_wbio(ssl_.get())) > 0; }

// A record at a time, since OpenSSL's buffer never shrinks.
std::string TlsSession::seal(std::string_view text) {
  std::string bytes;
  drain(bytes);
  for (size_t at = 0; at < text.size(); at += kRecordBytes) {
    const std::string_view record = text.substr(at, kRecordBytes);
    if (SSL_write(ssl_.get(), record.data(), static_cast<int>(record.size())) <= 0) break;
    drain(bytes);
  }
  return bytes;
}

void TlsSession::end() { SSL_shutdown(ssl_.get()); }

void TlsSession::drain(std::string& bytes) {
  BIO* const output = SSL_get_wbio(ssl_.get());
  const size_t count = BIO_ctrl_pending(output);
  if (count == 0) return;
  bytes.resize(bytes.size() + count);
  BIO_read(output, bytes.data() + bytes.size() - count, static_cast<int>(count));
}

}  // namespace lockstep
