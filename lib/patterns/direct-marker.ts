/** The header of a direct message. No stream can have this name, so none stores the message. */
export const DIRECT_MARKER = { name: "Nats-Expected-Stream", value: "no.such" } as const;
