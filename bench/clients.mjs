// The clients' names. A name is a library, and then how it is used unless that is a plain callback.

export const NATIVE = "native";
export const NATIVE_ITERATOR = "native for-await";
export const NATIVE_WORKER = "native process()";
export const NATIVE_BATCH = "native processBatch()";
export const NATIVE_SEND = "native send()";
/** `js.publish` with an id for each message, as `send` gives it. */
export const NATIVE_WITH_ID = "native msgID";
export const OFFICIAL = "nats.js";
export const OFFICIAL_ITERATOR = "nats.js for-await";
/** With a `max_messages` that suits the scenario. */
export const OFFICIAL_TUNED = "nats.js tuned";
/** The official JetStream client on this package's connection, as under an npm override. */
export const OVERRIDE = "override";
export const PLAIN_C = "C";
export const BARE_SOCKET = "bare socket";
/** This package, as built in the checkout that `--baseline` names. */
export const BASELINE = "baseline";

/** @param {string} client */
export const libraryOf = (client) => client.split(" ")[0];
/** @param {string} client */
export const formOf = (client) => client.split(" ")[1] ?? "callback";
/** @param {string} client One of this package's. */
export const baselineOf = (client) => client.replace(NATIVE, BASELINE);
