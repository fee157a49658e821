import { VERSION } from "../../util/version";

/** How this client names itself to the server. */
export const CLIENT = { lang: "nats-native", version: VERSION };
