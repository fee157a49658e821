export type { Qos, SendOptions } from "./options";
