#include "io/poller.h"

#include <algorithm>
#include <system_error>
#include <tuple>

#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <fcntl.h>
#include <poll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#endif
#ifdef __linux__
#include <sys/eventfd.h>
#endif

namespace nats_native {

namespace {

using std::chrono::nanoseconds;

[[maybe_unused]] int WholeMillis(nanoseconds time) {
  return static_cast<int>(std::chrono::ceil<Millis>(time).count());
}

#ifdef _WIN32

// WSAPoll takes only sockets, so the wake-up is a datagram that a socket sends to itself.
void OpenWakeUp(Socket& in, Socket& out) {
  WSADATA unused;
  static const int started = WSAStartup(MAKEWORD(2, 2), &unused);  // The host may not have.
  if (started != 0) throw std::system_error(started, std::system_category(), "cannot start Winsock");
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
void Drain(Socket socket, char* bytes, int size) {
  while (recv(socket, bytes, size, 0) > 0) continue;  // One datagram at a time.
}

int Poll(pollfd* descriptors, unsigned count, nanoseconds timeout) {
  return WSAPoll(descriptors, count, WholeMillis(timeout));
}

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
void Drain(Socket socket, char* bytes, int size) { std::ignore = read(socket, bytes, size); }

timespec ToTimespec(nanoseconds time) {
  return {static_cast<time_t>(time.count() / 1'000'000'000),
          static_cast<decltype(timespec::tv_nsec)>(time.count() % 1'000'000'000)};
}

#ifdef __linux__

int Poll(pollfd* descriptors, unsigned count, nanoseconds timeout) {
  const timespec limit = ToTimespec(timeout);
  return ppoll(descriptors, count, &limit, nullptr);
}

#else

// There is no ppoll, and poll counts in milliseconds. pselect times the shorter waits, unless a descriptor is
// too high for it, and poll then says what is ready.
int Poll(pollfd* descriptors, unsigned count, nanoseconds timeout) {
  int highest = 0;
  for (unsigned i = 0; i < count; ++i) highest = std::max(highest, descriptors[i].fd);
  if (timeout == nanoseconds(0) || timeout >= Millis(1) || highest >= FD_SETSIZE) {
    return poll(descriptors, count, WholeMillis(timeout));
  }
  fd_set readable;
  fd_set writable;
  FD_ZERO(&readable);
  FD_ZERO(&writable);
  for (unsigned i = 0; i < count; ++i) {
    if ((descriptors[i].events & POLLIN) != 0) FD_SET(descriptors[i].fd, &readable);
    if ((descriptors[i].events & POLLOUT) != 0) FD_SET(descriptors[i].fd, &writable);
  }
  const timespec limit = ToTimespec(timeout);
  return pselect(highest + 1, &readable, &writable, nullptr, &limit, nullptr) == 0
             ? 0
             : poll(descriptors, count, 0);
}

#endif
#endif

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
  const Time now = Clock::now();
  const nanoseconds left = std::min<nanoseconds>(std::max(until, now) - now, std::chrono::hours(24));
  if (Poll(descriptors, socket == kNoSocket ? 1 : 2, left) <= 0) return {};

  const bool woken = descriptors[0].revents != 0;
  if (woken) {
    char discarded[512];
    Drain(wake_in_, discarded, sizeof(discarded));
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
