export type { Qos, SendOptions } from "./options";
export type { SendError } from "./outcome";
