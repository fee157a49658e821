// Publishes at even intervals over a bare socket. Each payload starts with the time at which it was due, as a double
// of microseconds on the monotonic clock. Usage: pacer PORT SUBJECT SIZE RATE COUNT [RATE COUNT]...
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

// Above 20,000 a second, messages share a write, so that the publisher leaves the cores to the server and the client.
static const int64_t kTickNanos = 50000;
static const int64_t kSecondNanos = 1000000000;

static int server;
static char output[1 << 16];

static void Fail(const char* what) {
  perror(what);
  exit(1);
}

static int64_t Now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * kSecondNanos + now.tv_nsec;
}

static void Send(const char* bytes, size_t length) {
  if (write(server, bytes, length) != (ssize_t)length) Fail("write");
}

// Returns once the server has read all that was sent.
static void Flush(FILE* input) {
  Send("PING\r\n", 6);
  char line[4096];
  do {
    if (fgets(line, sizeof line, input) == NULL) Fail("read");
  } while (strcmp(line, "PONG\r\n") != 0);
}

static void Publish(const char* subject, size_t size, int64_t rate, int64_t count) {
  const size_t head = (size_t)sprintf(output, "PUB %s %zu\r\n", subject, size);
  const size_t frame = head + size + 2;
  memset(output + head, 'x', size);
  memcpy(output + head + size, "\r\n", 2);
  const size_t capacity = sizeof output / frame;
  for (size_t index = 1; index < capacity; index++) memcpy(output + index * frame, output, frame);

  const int64_t start = Now() + kSecondNanos / rate;
  for (int64_t sent = 0; sent < count;) {
    const int64_t wake = start + (sent * kSecondNanos / rate + kTickNanos - 1) / kTickNanos * kTickNanos;
    const struct timespec deadline = {wake / kSecondNanos, wake % kSecondNanos};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);

    const int64_t now = Now();
    size_t batch = 0;
    for (; sent < count && batch < capacity; sent++, batch++) {
      const int64_t due = start + sent * kSecondNanos / rate;
      if (due > now) break;
      const double micros = (double)due / 1000;
      memcpy(output + batch * frame + head, &micros, sizeof micros);
    }
    Send(output, batch * frame);
  }
}

int main(int argc, char** argv) {
  if (argc < 6 || argc % 2 != 0) return 2;
  // By default the kernel may end a sleep 50 µs late.
  prctl(PR_SET_TIMERSLACK, 1);

  const struct sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(atoi(argv[1])), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int on = 1;
  server = socket(AF_INET, SOCK_STREAM, 0);
  if (connect(server, (const struct sockaddr*)&address, sizeof address) != 0) Fail("connect");
  setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  FILE* input = fdopen(server, "r");
  const char hello[] = "CONNECT {\"verbose\":false}\r\n";
  Send(hello, strlen(hello));
  Flush(input);

  for (int arg = 4; arg < argc; arg += 2) Publish(argv[2], atoi(argv[3]), atoll(argv[arg]), atoll(argv[arg + 1]));
  Flush(input);
  return 0;
}
