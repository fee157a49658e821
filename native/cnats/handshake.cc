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

// Reads a byte at a time, because what follows the last line belongs to TLS or to the parser.
class LineReader {
 public:
  explicit LineReader(natsConnection* connection) : socket_(connection->sockCtx) {}

  // Without `wait`, leaves `line` empty if no whole line has arrived.
  natsStatus Next(std::string& line, bool wait) {
    line.clear();
    while (partial_.empty() || partial_.back() != '\n') {
      if (partial_.size() >= kMaxLine) return nats_setDefaultError(NATS_LINE_TOO_LONG);
      char byte = 0;
      int count = 0;
      socket_.useEventLoop = !wait;
      const natsStatus status = natsSock_Read(&socket_, &byte, 1, &count);
      socket_.useEventLoop = false;
      if (status != NATS_OK || count == 0) return status;
      partial_ += byte;
    }
    line.swap(partial_);
    return ++lines_ > kMaxLines ? Unexpected("PONG", Split(line).first) : NATS_OK;
  }

 private:
  natsSockCtx& socket_;
  std::string partial_;
  int lines_ = 0;
};

}  // namespace

natsStatus Session::Glue::Greet(natsConnection* connection) {
  std::string line;
  if (const natsStatus status = LineReader(connection).Next(line, true); status != NATS_OK) return status;
  const auto [op, info] = Split(line);
  if (op != "INFO") return Unexpected("INFO", op);
  AdoptLimits(connection, info);

  std::optional<TlsSettings> upgrade;
  if (!handshake->Greet(info, upgrade)) return NATS_CONNECTION_CLOSED;
  connection->info.tlsRequired = upgrade || connection->sockCtx.ssl != nullptr;
  return upgrade ? ConfigureTls(connection->opts, *upgrade) : NATS_OK;
}

natsStatus Session::Glue::Introduce(natsConnection* connection) {
  LineReader reader(connection);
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
