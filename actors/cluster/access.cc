#include "chorus/actors/cluster/access.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <grpc/grpc_security.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <fstream>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

// Gives the files' contents in place of their names. gRPC would not say what is wrong with them.
absl::StatusOr<TlsFiles> ReadPem(const TlsFiles& files) {
  if (files.certificate.empty() || files.key.empty() || files.authority.empty())
    return InvalidArgument("TLS needs all three of a certificate, its key and an authority");
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> trial(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (trial == nullptr) return Internal("OpenSSL cannot start");
  SSL_CTX_set_default_passwd_cb(trial.get(), [](char*, int, int, void*) { return -1; });
  const bool has_certificate =
      SSL_CTX_use_certificate_chain_file(trial.get(), files.certificate.c_str()) == 1;
  const bool has_key =
      SSL_CTX_use_PrivateKey_file(trial.get(), files.key.c_str(), SSL_FILETYPE_PEM) == 1 &&
      SSL_CTX_check_private_key(trial.get()) == 1;
  const bool has_authority = SSL_CTX_load_verify_file(trial.get(), files.authority.c_str()) == 1;
  ERR_clear_error();
  if (!has_certificate || !has_authority) {
    return InvalidArgument("cannot read a PEM certificate from ",
                           has_certificate ? files.authority : files.certificate);
  }
  if (!has_key)
    return InvalidArgument("cannot read the unencrypted PEM key of ", files.certificate, " from ",
                           files.key);
  return TlsFiles{ReadFile(files.certificate).value_or(""), ReadFile(files.key).value_or(""),
                  ReadFile(files.authority).value_or("")};
}

// gRPC's own file watcher refuses every connection while a certificate and its key disagree.
struct RenewableCredentials final : grpc::ServerCredentials {
  static grpc_ssl_certificate_config_reload_status Fetch(void* files,
                                                         grpc_ssl_server_certificate_config** out) {
    const absl::StatusOr<TlsFiles> pem = ReadPem(*static_cast<TlsFiles*>(files));
    if (!pem.ok()) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair = {pem->key.c_str(), pem->certificate.c_str()};
    *out = grpc_ssl_server_certificate_config_create(pem->authority.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const std::unique_ptr<grpc_server_credentials, void (*)(grpc_server_credentials*)> credentials(
        grpc_ssl_server_credentials_create_with_options(
            grpc_ssl_server_credentials_create_options_using_config_fetcher(
                GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, Fetch, &files)),
        grpc_server_credentials_release);
    return grpc_server_add_http2_port(server, address.c_str(), credentials.get());
  }
  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {}

  TlsFiles files;
};

bool NoTls(const TlsFiles& tls) { return (tls.certificate + tls.key + tls.authority).empty(); }

// How the kernel's tables of sockets end an address. An IPv6 socket's may stand for an IPv4 one.
std::string InKernelForm(const Address& address) {
  uint32_t words[4] = {};
  if (inet_pton(AF_INET, address.host.c_str(), words) == 1)
    return absl::StrFormat("%08X:%04X", words[0], address.port);
  inet_pton(AF_INET6, address.host.c_str(), words);
  return absl::StrFormat("%08X%08X%08X%08X:%04X", words[0], words[1], words[2], words[3],
                         address.port);
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ApplicationCredentials(
    const TlsFiles& tls) {
  using namespace grpc::experimental;  // NOLINT(google-build-using-namespace)
  if (NoTls(tls)) return grpc::InsecureChannelCredentials();
  CHORUS_ASSIGN_OR_RETURN(const TlsFiles pem, ReadPem(tls));
  TlsChannelCredentialsOptions options;
  options.set_certificate_provider(std::make_shared<StaticDataCertificateProvider>(
      pem.authority, std::vector<IdentityKeyCertPair>{{pem.key, pem.certificate}}));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  // The chain is verified, and the host's name is not.
  options.set_certificate_verifier(std::make_shared<NoOpCertificateVerifier>());
  options.set_check_call_host(false);
  return TlsCredentials(options);
}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> WorkerCredentials(const TlsFiles& tls) {
  if (NoTls(tls)) return grpc::InsecureServerCredentials();
  CHORUS_RETURN_IF_ERROR(ReadPem(tls).status());
  const auto credentials = std::make_shared<RenewableCredentials>();
  credentials->files = tls;
  return credentials;
}

absl::Status CheckSameUser(const std::string& peer, const Address& own) {
  const absl::StatusOr<Address> other = Address::Parse(
      absl::StrReplaceAll(peer, {{"ipv4:", ""}, {"ipv6:", ""}, {"%5B", "["}, {"%5D", "]"}}));
  for (const char* path : {"/proc/net/tcp6", "/proc/net/tcp"}) {
    std::ifstream table(path);
    for (std::string line; other.ok() && std::getline(table, line);) {
      const std::vector<std::string> columns = absl::StrSplit(line, ' ', absl::SkipEmpty());
      // A socket that is no longer established, which is state 01, may show root as its user.
      if (columns.size() > 7 && columns[1].ends_with(InKernelForm(*other)) &&
          columns[2].ends_with(InKernelForm(own)) && columns[3] == "01" &&
          columns[7] == Cat(geteuid())) {
        return absl::OkStatus();
      }
    }
  }
  return PermissionDenied("without TLS, a worker serves only the user who started it");
}

}  // namespace chorus::cluster
