// The OpenSSL functions that cnats and native/ call, each passed on to the host's. Imported in the usual way,
// they would fail the load on a host that exports none.
#ifdef _WIN32
#include <winsock2.h>  // Before OpenSSL's headers, which undo some of its macros.
#endif
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <exception>
#include <iterator>
#include <random>

#include "host/forward.h"
#include "host/host.h"

// Each with its number of parameters. test/setup/imports.test.ts names any that is missing.
// clang-format off
#define NATS_OPENSSL_FUNCTIONS(X) \
  X(BIO_ctrl, 4) \
  X(BIO_free, 1) \
  X(BIO_new, 1) \
  X(BIO_new_mem_buf, 2) \
  X(BIO_s_mem, 0) \
  X(ERR_clear_error, 0) \
  X(ERR_get_error, 0) \
  X(ERR_peek_error, 0) \
  X(ERR_reason_error_string, 1) \
  X(EVP_PKEY_free, 1) \
  X(OPENSSL_sk_free, 1) \
  X(OPENSSL_sk_num, 1) \
  X(OPENSSL_sk_pop_free, 2) \
  X(OPENSSL_sk_value, 2) \
  X(OPENSSL_version_major, 0) \
  X(PEM_X509_INFO_read_bio, 4) \
  X(PEM_read_bio_PrivateKey, 4) \
  X(PEM_read_bio_X509, 4) \
  X(PEM_read_bio_X509_AUX, 4) \
  X(PEM_write_bio_X509, 2) \
  X(SSL_COMP_get_compression_methods, 0) \
  X(SSL_CTX_ctrl, 4) \
  X(SSL_CTX_free, 1) \
  X(SSL_CTX_get_cert_store, 1) \
  X(SSL_CTX_load_verify_locations, 3) \
  X(SSL_CTX_new, 1) \
  X(SSL_CTX_set_cert_store, 2) \
  X(SSL_CTX_set_cipher_list, 2) \
  X(SSL_CTX_set_ciphersuites, 2) \
  X(SSL_CTX_set_default_verify_paths, 1) \
  X(SSL_CTX_set_options, 2) \
  X(SSL_CTX_set_verify, 3) \
  X(SSL_CTX_use_PrivateKey, 2) \
  X(SSL_CTX_use_PrivateKey_file, 3) \
  X(SSL_CTX_use_certificate, 2) \
  X(SSL_CTX_use_certificate_chain_file, 2) \
  X(SSL_ctrl, 4) \
  X(SSL_do_handshake, 1) \
  X(SSL_free, 1) \
  X(SSL_get0_verified_chain, 1) \
  X(SSL_get_error, 2) \
  X(SSL_get_ex_data, 2) \
  X(SSL_get_ex_data_X509_STORE_CTX_idx, 0) \
  X(SSL_get_verify_result, 1) \
  X(SSL_new, 1) \
  X(SSL_read, 3) \
  X(SSL_set1_host, 2) \
  X(SSL_set_connect_state, 1) \
  X(SSL_set_ex_data, 3) \
  X(SSL_set_fd, 2) \
  X(SSL_set_hostflags, 2) \
  X(SSL_set_verify, 3) \
  X(SSL_write, 3) \
  X(TLS_client_method, 0) \
  X(X509_INFO_free, 1) \
  X(X509_NAME_oneline, 3) \
  X(X509_STORE_CTX_get_current_cert, 1) \
  X(X509_STORE_CTX_get_error, 1) \
  X(X509_STORE_CTX_get_error_depth, 1) \
  X(X509_STORE_CTX_get_ex_data, 2) \
  X(X509_STORE_add_cert, 2) \
  X(X509_STORE_add_crl, 2) \
  X(X509_STORE_new, 0) \
  X(X509_free, 1) \
  X(X509_get_issuer_name, 1) \
  X(X509_get_subject_name, 1) \
  X(X509_verify_cert_error_string, 1)
// clang-format on

// All or none: a host with another TLS library may export some of these names. Without them each function
// returns zero, so making a context fails and TLS never starts.
bool nats_native::HasOpenSsl() {
#define NATS_NAME(name, arity) #name,
  static constexpr const char* kNames[] = {NATS_OPENSSL_FUNCTIONS(NATS_NAME)};
  static const bool complete = std::all_of(std::begin(kNames), std::end(kNames), FindHostFunction);
  return complete;
}

#define NATS_OPENSSL(name, arity) \
  NATS_FORWARD(name, arity, nats_native::HasOpenSsl() ? nats_native::FindHostFunction(#name) : nullptr)
NATS_OPENSSL_FUNCTIONS(NATS_OPENSSL)

// cnats makes its inbox names unique with this, also on a connection without TLS.
extern "C" int RAND_bytes(unsigned char* buf, int num) {
  try {
    std::random_device source;
    std::generate_n(buf, num, [&] { return static_cast<unsigned char>(source()); });
    return 1;
  } catch (const std::exception&) {
    return 0;
  }
}
