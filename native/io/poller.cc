#include "io/poller.h"

#include <algorithm>
#include <system_error>

#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#endif
#ifdef __linux__
#include <sys/eventfd.h>
#endif

namespace nats_native {

namespace {

#ifdef _WIN32

// WSAPoll takes only sockets, so the wake-up is a datagram that a socket sends to itself.
void OpenWakeUp(Socket& in, Socket& out) {
  in = out = WSASocketW(AF_INET, SOCK_DGRAM, 0, nullptr, 0, WSA_FLAG_NO_HANDLE_INHERIT);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  int length = sizeof(address);
  u_long non_blocking = 1;
  if (in == kNoSocket || bind(in, generic, length) != 0 || getsockname(in, generic, &length) != 0 ||
      connect(in, generic, length) != 0 || ioctlsocket(in, FIONBIO, &non_blocking) != 0) {
    const int error = WSAGetLastError();
    closesocket(in);
    throw std::system_error(error, std::system_category(), "cannot open a loopback socket");
  }
}
void CloseHandleOf(Socket socket) { closesocket(socket); }
bool Put(Socket socket, const char* bytes, int size) { return send(socket, bytes, size, 0) > 0; }
bool Get(Socket socket, char* bytes, int size) { return recv(socket, bytes, size, 0) > 0; }

#else

void OpenWakeUp(Socket& in, Socket& out) {
#ifdef __linux__
  in = out = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
#else
  int ends[2];
  if (pipe(ends) == 0) {
    for (const int end : ends) {
      fcntl(end, F_SETFD, FD_CLOEXEC);
      fcntl(end, F_SETFL, O_NONBLOCK);
    }
    in = ends[0];
    out = ends[1];
  }
#endif
  if (in == kNoSocket) throw std::system_error(errno, std::generic_category(), "cannot open a descriptor");
}
void CloseHandleOf(Socket socket) { close(socket); }
bool Put(Socket socket, const char* bytes, int size) { return write(socket, bytes, size) > 0; }
bool Get(Socket socket, char* bytes, int size) { return read(socket, bytes, size) > 0; }

#endif

int Poll(pollfd* descriptors, unsigned count, Time until) {
  using std::chrono::nanoseconds;
  const Time now = Clock::now();
  const nanoseconds left = std::min<nanoseconds>(std::max(until, now) - now, std::chrono::hours(24));
#ifdef __linux__
  const timespec timeout{static_cast<time_t>(left.count() / 1'000'000'000),
                         static_cast<decltype(timespec::tv_nsec)>(left.count() % 1'000'000'000)};
  return ppoll(descriptors, count, &timeout, nullptr);
#elif defined(_WIN32)
  return WSAPoll(descriptors, count, static_cast<int>(std::chrono::ceil<Millis>(left).count()));
#else
  return poll(descriptors, count, static_cast<int>(std::chrono::ceil<Millis>(left).count()));
#endif
}

}  // namespace

Poller::Poller() { OpenWakeUp(wake_in_, wake_out_); }

Poller::~Poller() {
  if (wake_out_ != wake_in_) CloseHandleOf(wake_out_);
  CloseHandleOf(wake_in_);
}

void Poller::Wake() const {
  // This fails only when it is full of wake-ups already.
  const uint64_t one = 1;
  Put(wake_out_, reinterpret_cast<const char*>(&one), sizeof(one));
}

Poller::Ready Poller::Wait(Socket socket, Events wanted, Time until) const {
  pollfd descriptors[2] = {{wake_in_, POLLIN, 0}, {socket, 0, 0}};
  if (wanted.read) descriptors[1].events |= POLLIN;
  if (wanted.write) descriptors[1].events |= POLLOUT;
  if (Poll(descriptors, socket == kNoSocket ? 1 : 2, until) <= 0) return {};

  const bool woken = descriptors[0].revents != 0;
  if (woken) {
    char discarded[512];
    Get(wake_in_, discarded, sizeof(discarded));
  }
  const auto ready = descriptors[1].revents;
  const bool failed = (ready & (POLLERR | POLLHUP | POLLNVAL)) != 0;
  return {
      {failed || (ready & POLLIN) != 0, wanted.write && (failed || (ready & POLLOUT) != 0)}, failed, woken};
}

#ifdef _WIN32
Socket DuplicateSocket(Socket /*socket*/) { return kNoSocket; }
void EndOutput(Socket /*socket*/) {}
#else
Socket DuplicateSocket(Socket socket) { return fcntl(socket, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); }
void EndOutput(Socket socket) { shutdown(socket, SHUT_WR); }
#endif

int SocketError(Socket socket) {
  int error = 0;
  socklen_t length = sizeof(error);
  getsockopt(socket, SOL_SOCKET, SO_ERROR, reinterpret_cast<char*>(&error), &length);
  return error;
}

}  // namespace nats_native
