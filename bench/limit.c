// The limit: the same work in plain C, on the same cnats. Usage: limit URL WARM_UP COUNT PREFETCH
#include <nats.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void Check(natsStatus status) {
  if (status == NATS_OK) return;
  nats_PrintLastErrorStack(stderr);
  exit(1);
}

static double CpuMicros(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1e6 +
         (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

static uint64_t warm_up, count;

// Owned by cnats's delivery thread.
static uint64_t seen;
static int64_t started;
static double cpu_before;

// Reads what the JS handler reads, and acks. The last message ends the program.
static void OnMessage(natsConnection* connection, natsSubscription* subscription, natsMsg* message, void* closure) {
  jsMsgMetaData* metadata = NULL;
  Check(natsMsg_GetMetaData(&metadata, message));
  if (metadata->Sequence.Stream != ++seen) exit(1);
  jsMsgMetaData_Destroy(metadata);
  if (strlen(natsMsg_GetSubject(message)) == 0 || natsMsg_GetData(message)[0] != 'x') exit(1);

  if (seen == warm_up + count) {
    jsOptions options;
    jsOptions_Init(&options);
    options.Wait = 60000;
    Check(natsMsg_AckSync(message, &options, NULL));
    printf("{\"rate\":%f,\"cpu\":%f}\n", (double)count * 1e9 / (double)(nats_NowInNanoSeconds() - started),
           (CpuMicros() - cpu_before) / (double)count);
    fflush(stdout);
    _exit(0);
  }
  Check(natsMsg_Ack(message, NULL));
  natsMsg_Destroy(message);
  if (seen != warm_up) return;
  started = nats_NowInNanoSeconds();
  cpu_before = CpuMicros();
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  warm_up = strtoull(argv[2], NULL, 10);
  count = strtoull(argv[3], NULL, 10);
  const int prefetch = atoi(argv[4]);

  // Pulls overlap as the JS clients' do: the next one leaves when a quarter of the prefetch has been handled.
  jsOptions pulls;
  jsOptions_Init(&pulls);
  pulls.PullSubscribeAsync.FetchSize = prefetch / 4;
  pulls.PullSubscribeAsync.KeepAhead = prefetch - prefetch / 4;
  jsSubOptions bound;
  jsSubOptions_Init(&bound);
  bound.Stream = "BENCH";
  bound.Consumer = "c0";
  bound.ManualAck = true;

  natsConnection* connection = NULL;
  jsCtx* js = NULL;
  natsSubscription* subscription = NULL;
  Check(natsConnection_ConnectTo(&connection, argv[1]));
  Check(natsConnection_JetStream(&js, connection, NULL));
  Check(js_PullSubscribeAsync(&subscription, js, NULL, "c0", OnMessage, NULL, &pulls, &bound, NULL));
  for (;;) pause();
}
