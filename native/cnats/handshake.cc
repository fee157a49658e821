// The lines of the handshake, from the first INFO to the last PONG.
#include <algorithm>
#include <cctype>
#include <utility>

#include "cnats/glue.h"

namespace nats_native {

namespace {

// As in the parser. Neither limit is one that a server comes near: they end a peer that never stops.
constexpr size_t kMaxLine = 1 << 20;
constexpr int kMaxLines = 100;

constexpr std::string_view kPing = "PING\r\n";
constexpr std::string_view kPong = "PONG\r\n";

// A line's operation, in upper case, and its argument.
std::pair<std::string, std::string_view> Split(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
  std::string op(line.substr(0, line.find_first_of(" \t")));
  for (char& letter : op) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return {op, line.substr(std::min(line.size(), line.find_first_not_of(" \t", op.size())))};
}

natsStatus Unexpected(const char* expected, const std::string& op) {
  return nats_setError(NATS_PROTOCOL_ERROR, "Unexpected protocol: got '%.40s' instead of '%s'", op.c_str(),
                       expected);
}

natsStatus Send(natsConnection* connection, std::string_view text) {
  return natsSock_WriteFully(&connection->sockCtx, text.data(), static_cast<int>(text.size()));
}

// Splits what is read into lines. What follows the last one is left in `unparsed`. I/O thread only.
class LineReader {
 public:
  template <size_t kCapacity>
  LineReader(natsConnection* connection, char (&buffer)[kCapacity], std::string_view& unparsed)
      : socket_(connection->sockCtx), buffer_(buffer), capacity_(kCapacity), unparsed_(unparsed) {}

  // Without `wait`, leaves `line` empty if no whole line has arrived.
  natsStatus Next(std::string& line, bool wait) {
    line.clear();
    while (partial_.empty() || partial_.back() != '\n') {
      if (partial_.size() >= kMaxLine) return nats_setDefaultError(NATS_LINE_TOO_LONG);
      if (unparsed_.empty()) {
        int count = 0;
        socket_.useEventLoop = !wait;
        const natsStatus status = natsSock_Read(&socket_, buffer_, capacity_, &count);
        socket_.useEventLoop = false;
        if (status != NATS_OK || count == 0) return status;
        unparsed_ = View(buffer_, count);
      }
      const size_t length = std::min(unparsed_.find('\n'), unparsed_.size() - 1) + 1;
      partial_ += unparsed_.substr(0, length);
      unparsed_.remove_prefix(length);
    }
    line.swap(partial_);
    return ++lines_ > kMaxLines ? Unexpected("PONG", Split(line).first) : NATS_OK;
  }

 private:
  natsSockCtx& socket_;
  char* const buffer_;
  const size_t capacity_;
  std::string_view& unparsed_;
  std::string partial_;
  int lines_ = 0;
};

}  // namespace

natsStatus Session::Glue::Greet(natsConnection* connection) {
  std::string line;
  LineReader reader(connection, read_buffer, unparsed);
  if (const natsStatus status = reader.Next(line, true); status != NATS_OK) return status;
  const auto [op, info] = Split(line);
  if (op != "INFO") return Unexpected("INFO", op);
  AdoptLimits(connection, info);

  std::optional<TlsSettings> upgrade;
  if (!handshake->Greet(info, upgrade)) return NATS_CONNECTION_CLOSED;
  // Bytes that came in clear must not pass for the verified server's.
  if (upgrade && !unparsed.empty()) return Unexpected("a TLS handshake", Split(unparsed).first);
  connection->info.tlsRequired = upgrade || connection->sockCtx.ssl != nullptr;
  return upgrade ? ConfigureTls(connection->opts, *upgrade) : NATS_OK;
}

natsStatus Session::Glue::Introduce(natsConnection* connection) {
  LineReader reader(connection, read_buffer, unparsed);
  std::string line;
  int pongs_awaited = 1;
  int pongs_owed = 0;
  const auto hear = [&](bool wait) {
    polling = !wait;
    const natsStatus status = reader.Next(line, wait);
    polling = false;
    if (status != NATS_OK || line.empty()) return status;
    const auto [op, argument] = Split(line);
    if (op == "PONG") {
      --pongs_awaited;
    } else if (op == "PING") {
      ++pongs_owed;
    } else if (op == "INFO") {
      Learn(connection, argument);
    } else if (op == "-ERR") {
      listener.OnEvent(Record::Event(Kind::kServerError).WithText(argument));
      return NATS_ERR;
    } else if (op != "+OK") {
      return Unexpected("PONG", op);
    }
    return NATS_OK;
  };

  // An authenticator may take its time, and the server may give up meanwhile.
  handshake->Challenge(PeerOf(connection));
  std::optional<std::string> introduction;
  while (!introduction) {
    if (const natsStatus status = hear(false); status != NATS_OK) return status;
    if (line.empty() && !handshake->AwaitIntroduction(connection->sockCtx.fd, introduction)) {
      return NATS_CONNECTION_CLOSED;
    }
  }

  if (introduction->find("\nPING\r\n") != std::string::npos) ++pongs_awaited;
  const natsStatus sent = Send(connection, introduction->append(kPing));
  // Even if that failed: the server may have said why.
  natsStatus status = NATS_OK;
  do {
    for (; status == NATS_OK && pongs_owed > 0; --pongs_owed) status = Send(connection, kPong);
    if (pongs_awaited > 0) IFOK(status, hear(true));
  } while (status == NATS_OK && (pongs_awaited > 0 || pongs_owed > 0));
  return status == NATS_OK ? sent : status;
}

}  // namespace nats_native
