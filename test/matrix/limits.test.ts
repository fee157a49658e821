// Limits that an operator sets, each below what the client would ask for by default.
import { nanos } from "nats-native";
import { startServer } from "../support/index.js";
import { everyForm } from "./matrix.js";

const [plain, limited, tenanted] = await Promise.all([
  startServer(),
  startServer({
    config: `
      max_payload: 2048, max_control_line: 512, max_subscriptions: 8
      jetstream { limits { max_request_batch: 25, max_ack_pending: 50, duplicate_window: 30s } }`,
  }),
  startServer({
    config: `accounts { TENANT {
      users: [{ user: tenant, password: p }]
      jetstream { max_mem: 0, max_file: 64MB, max_consumers: 3, max_ack_pending: 50, max_bytes_required: true }
    } }`,
  }),
]);

everyForm("a server's limits", { client: { server: limited } });

everyForm("an account's limits", {
  client: { server: tenanted, login: { user: "tenant", pass: "p" } },
  stream: { max_bytes: 1 << 20 },
});

everyForm("a stream's limits", {
  client: { server: plain },
  stream: {
    max_consumers: 2,
    max_msg_size: 1024,
    consumer_limits: { inactive_threshold: nanos(30_000), max_ack_pending: 50 },
  },
});

everyForm("a consumer's limits", {
  client: { server: plain },
  consumer: {
    max_batch: 25,
    max_expires: nanos(5000),
    max_bytes: 65_536,
    max_waiting: 8,
    max_ack_pending: 50,
  },
});
