// JetStream that is on another server than the client, or in another account.
import { startLeafNode, startServer, startSupercluster } from "../support/index.js";
import { everyForm } from "./matrix.js";

const [{ hub, leaf }, { cluster, remote }, server] = await Promise.all([
  startLeafNode(),
  startSupercluster(),
  startServer({
    config: `accounts {
      OWNER {
        jetstream: enabled
        users: [{ user: owner, password: p }]
        exports: [
          { service: "$JS.API.>", response_type: stream }
          { service: "$JS.ACK.>" }, { service: "dead.>" }, { service: "shared.>" }
        ]
      }
      GUEST {
        users: [{ user: guest, password: p }]
        imports: [
          { service: { account: OWNER, subject: "$JS.API.>" }, to: "owner.api.>" }
          { service: { account: OWNER, subject: "$JS.ACK.>" } }
          { service: { account: OWNER, subject: "dead.>" } }
          { service: { account: OWNER, subject: "shared.>" } }
        ]
      }
    }`,
  }),
]);

everyForm("the hub's domain, from a leaf node", {
  client: { server: leaf, api: { domain: "hub" } },
  operator: { server: hub },
});

everyForm("a leaf node's domain, from the hub", {
  client: { server: hub, api: { domain: "leaf" } },
  operator: { server: leaf },
});

everyForm("across a gateway", { client: { server: remote }, operator: { server: cluster.nodes[0] } });

everyForm("imported from another account", {
  client: { server, login: { user: "guest", pass: "p" }, api: { apiPrefix: "owner.api" } },
  operator: { server, login: { user: "owner", pass: "p" } },
  layout: (name) => ({ streams: [{ name, subjects: [`shared.${name}.>`] }], read: `shared.${name}` }),
});
