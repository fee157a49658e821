import { MsgHdrsImpl, type StreamConfig } from "nats-native";
import { open } from "../rig.js";

let serial = 0;

/** A stream of orders and one of dead letters, which `store` fills as release 0.1.0 did. */
export async function letterStreams(
  url: string | string[],
  dead: Partial<StreamConfig> = {},
  live: Partial<StreamConfig> = {},
) {
  const [ORDERS, DEAD] = [`O${++serial}`, `D${serial}`];
  const { nc, js, jsm } = await open(url);
  await jsm.streams.add({ name: ORDERS, subjects: [`${ORDERS}.>`], ...live });
  const addDead = () => jsm.streams.add({ name: DEAD, subjects: [`${DEAD}.>`], ...dead });
  await addDead();
  const store = (text: string, { on = "a", subject = `${ORDERS}.new`, version = "1" } = {}) =>
    js.publish(`${DEAD}.${on}`, text, {
      headers: MsgHdrsImpl.fromRecord({
        "Nats-Msg-Id": [`${ORDERS}.work.${text}.1700000000000000000`],
        "Dead-Letter-Version": [version],
        "Dead-Letter-Stream": [ORDERS],
        "Dead-Letter-Consumer": ["work"],
        "Dead-Letter-Subject": [subject],
        "Dead-Letter-Sequence": ["1"],
        "Dead-Letter-Time": ["2023-11-14T22:13:20Z"],
        "Dead-Letter-Attempts": ["5"],
        "Dead-Letter-Reason": ["failed"],
        "Dead-Letter-Error": ["Error: boom"],
      }),
    });
  const count = async (stream: string) => (await jsm.streams.info(stream)).state.messages;
  const texts = async (stream: string) => {
    const { first_seq, last_seq } = (await jsm.streams.info(stream)).state;
    const reads = [];
    for (let seq = first_seq || 1; seq <= last_seq; seq++)
      reads.push(jsm.streams.getMessage(stream, { seq }));
    return (await Promise.all(reads)).flatMap((message) => message?.string() ?? []);
  };
  const fill = (all: string[]) => Promise.all(all.map((text) => store(text)));
  return { nc, js, jsm, ORDERS, DEAD, addDead, store, fill, count, texts };
}
