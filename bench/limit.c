// The limit: the same work in plain C, on the same cnats. Usage: limit URL WARM_UP COUNT PREFETCH
#include <nats.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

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

// Reads what the JS handler reads, acks, and gives the stream sequence.
static uint64_t Handle(natsMsg* message, uint64_t last) {
  jsMsgMetaData* metadata = NULL;
  Check(natsMsg_GetMetaData(&metadata, message));
  const uint64_t sequence = metadata->Sequence.Stream;
  jsMsgMetaData_Destroy(metadata);
  if (strlen(natsMsg_GetSubject(message)) == 0 || natsMsg_GetData(message)[0] != 'x') exit(1);

  jsOptions patient;
  jsOptions_Init(&patient);
  patient.Wait = 60000;
  Check(sequence == last ? natsMsg_AckSync(message, &patient, NULL) : natsMsg_Ack(message, NULL));
  return sequence;
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const uint64_t warm_up = strtoull(argv[2], NULL, 10);
  const uint64_t count = strtoull(argv[3], NULL, 10);
  const uint64_t total = warm_up + count;
  const int prefetch = atoi(argv[4]);

  natsConnection* connection = NULL;
  jsCtx* js = NULL;
  natsSubscription* subscription = NULL;
  jsSubOptions bound;
  jsSubOptions_Init(&bound);
  bound.Stream = "BENCH";
  bound.Consumer = "c0";
  Check(natsConnection_ConnectTo(&connection, argv[1]));
  Check(natsConnection_JetStream(&js, connection, NULL));
  Check(js_PullSubscribe(&subscription, js, NULL, "c0", NULL, &bound, NULL));

  uint64_t seen = 0;
  int64_t started = 0;
  double cpu = 0;
  while (seen < total) {
    natsMsgList list = {0};
    Check(natsSubscription_Fetch(&list, subscription, prefetch, 30000, NULL));
    for (int index = 0; index < list.Count; index++) {
      if (Handle(list.Msgs[index], total) != ++seen) return 1;
      if (seen != warm_up) continue;
      started = nats_NowInNanoSeconds();
      cpu = CpuMicros();
    }
    natsMsgList_Destroy(&list);
  }
  printf("{\"rate\":%f,\"cpu\":%f}\n", (double)count * 1e9 / (double)(nats_NowInNanoSeconds() - started),
         (CpuMicros() - cpu) / (double)count);
  natsConnection_Close(connection);
  return 0;
}
