#include "cnats/tls.h"

#include <openssl/pem.h>

#include "cnats/private.h"

namespace nats_native {

namespace {

using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;

Bio Read(const std::string& pem) { return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size()))); }

// Without a callback, OpenSSL would ask for a password on the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*closure*/) { return 0; }

Certificate NextCertificate(const Bio& pem) {
  return Certificate(PEM_read_bio_X509_AUX(pem.get(), nullptr, NoPassword, nullptr));
}

void Trust(SSL_CTX* context, const TlsSettings& settings) {
  if (!settings.system_roots) SSL_CTX_set_cert_store(context, X509_STORE_new());
  for (const std::string& text : settings.ca) {
    const Bio pem = Read(text);
    while (const Certificate certificate = NextCertificate(pem)) {
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate.get());
    }
  }
}

bool Identify(SSL_CTX* context, const TlsSettings& settings) {
  if (settings.cert.empty() || settings.key.empty()) return true;
  const Bio chain = Read(settings.cert);
  const Certificate leaf = NextCertificate(chain);
  if (!leaf || SSL_CTX_use_certificate(context, leaf.get()) != 1) return false;
  while (const Certificate issuer = NextCertificate(chain)) {
    if (SSL_CTX_add1_chain_cert(context, issuer.get()) != 1) return false;
  }
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(Read(settings.key).get(), nullptr, NoPassword, nullptr));
  return key && SSL_CTX_use_PrivateKey(context, key.get()) == 1;
}

bool Restrict(SSL_CTX* context, const TlsSettings& settings) {
  const std::string& suites = settings.cipher_suites;
  if (!suites.empty() && SSL_CTX_set_ciphersuites(context, suites.c_str()) != 1) return false;
  // OpenSSL applies an empty list, and reports it as a failure.
  const std::string& list = settings.cipher_list;
  if (SSL_CTX_set_cipher_list(context, list.c_str()) != 1 && !list.empty()) return false;
  if (!settings.curves.empty() && SSL_CTX_set1_groups_list(context, settings.curves.c_str()) != 1)
    return false;
  return SSL_CTX_set_min_proto_version(context, settings.min_version) == 1 &&
         SSL_CTX_set_max_proto_version(context, settings.max_version) == 1;
}

}  // namespace

natsStatus ConfigureTls(natsOptions* options, const TlsSettings& settings) {
  natsStatus status = natsOptions_SetSecure(options, true);
  if (status == NATS_OK) status = natsOptions_SkipServerVerification(options, true);
  if (status == NATS_OK && !settings.servername.empty()) {
    status = natsOptions_SetExpectedHostname(options, settings.servername.c_str());
  }
  if (status != NATS_OK) return status;

  SSL_CTX* context = options->sslCtx->ctx;
  // A write that would block is resumed later, from a buffer that may have grown meanwhile.
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_read_ahead(context, 1);
  // As in Node, verification runs to its end, and the last fault is the verdict that JS judges.
  SSL_CTX_set_verify(context, SSL_VERIFY_NONE, [](int /*ok*/, X509_STORE_CTX* /*store*/) { return 1; });
  Trust(context, settings);
  const bool usable = Restrict(context, settings) && Identify(context, settings);
  ERR_clear_error();
  return usable ? NATS_OK : NATS_SSL_ERROR;
}

Peer PeerOf(natsConnection* connection) {
  const SSL* ssl = connection->sockCtx.ssl;
  if (ssl == nullptr) return {};
  const STACK_OF(X509)* chain = SSL_get0_verified_chain(ssl);
  const Bio pem(BIO_new(BIO_s_mem()));
  bool written = pem && sk_X509_num(chain) > 0;
  for (int at = 0; written && at < sk_X509_num(chain); ++at) {
    written = PEM_write_bio_X509(pem.get(), sk_X509_value(chain, at)) == 1;
  }
  if (!written) return {"", X509_V_ERR_UNSPECIFIED, "the server presented no certificate"};

  char* text = nullptr;
  const auto length = static_cast<size_t>(BIO_get_mem_data(pem.get(), &text));
  const auto verdict = SSL_get_verify_result(ssl);
  return {std::string(text, length), static_cast<int>(verdict), X509_verify_cert_error_string(verdict)};
}

}  // namespace nats_native
