#include "chorus/actors/cluster/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <memory>

#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

thread_local bool isolating = false;

// OpenSSL asks to be called again only after a read or write of the socket, and then consults the
// thread's errors to see whether it means that.
long ClearErrors(BIO* /*socket*/, int operation, const char* /*data*/, size_t /*size*/,
                 int /*argi*/, long /*argl*/, int result, size_t* /*processed*/) {
  if (operation == BIO_CB_READ || operation == BIO_CB_WRITE) ERR_clear_error();
  return result;
}

void OnProgress(const SSL* connection, int where, int /*value*/) {
  if ((where & SSL_CB_HANDSHAKE_START) != 0)
    BIO_set_callback_ex(SSL_get_rbio(connection), ClearErrors);
}

void OnNewConnection(void* connection, void* /*data*/, CRYPTO_EX_DATA* /*all*/, int /*index*/,
                     long /*argl*/, void* /*argp*/) {
  if (isolating) SSL_set_info_callback(static_cast<SSL*>(connection), OnProgress);
}

}  // namespace

absl::Status CheckTlsFiles(const TlsFiles& files) {
  if (files.certificate.empty() || files.key.empty() || files.authority.empty())
    return InvalidArgument("TLS needs all three of a certificate, its key and an authority");
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()),
                                                                  SSL_CTX_free);
  if (context == nullptr) return Internal("OpenSSL cannot start");
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  absl::Status status;
  if (SSL_CTX_use_certificate_chain_file(context.get(), files.certificate.c_str()) != 1) {
    status = InvalidArgument("cannot read a PEM certificate from ", files.certificate);
  } else if (SSL_CTX_use_PrivateKey_file(context.get(), files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
             SSL_CTX_check_private_key(context.get()) != 1) {
    status = InvalidArgument("cannot read the unencrypted PEM key of ", files.certificate, " from ",
                             files.key);
  } else if (SSL_CTX_load_verify_locations(context.get(), files.authority.c_str(), nullptr) != 1) {
    status = InvalidArgument("cannot read a PEM certificate from ", files.authority);
  }
  ERR_clear_error();
  return status;
}

void IsolateTlsErrorsOnThisThread() {
  [[maybe_unused]] static const int hook =
      SSL_get_ex_new_index(0, nullptr, OnNewConnection, nullptr, nullptr);
  isolating = true;
}

}  // namespace chorus::cluster
