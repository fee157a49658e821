// `nats-native/testing`: stand-ins for unit tests of handlers. Nothing here loads the addon.
export { fakeContext } from "./context";
export type { FakeContext, FakeContextOptions } from "./context";
export { fakeMessage } from "./message";
export type { FakeMessage, FakeMessageOptions } from "./message";
