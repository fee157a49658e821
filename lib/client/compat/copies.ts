// A package manager may install several copies of nats.js, even one below each of this package's dependencies. Each
// has its own error classes, and the official code decides by `instanceof` whether to retry and what to throw.
import { UnhandledCallbackError } from "../../binding/errors/callback";

const ERROR_MODULE = /[\\/]@nats-io[\\/](?:nats-core[\\/]lib[\\/]errors|jetstream[\\/]lib[\\/]jserrors)\.js$/;

const isOrdinaryInstance = Function.prototype[Symbol.hasInstance];

/** The copies of each error class, by its name. */
const copies = new Map<string, Set<object>>([["UnhandledCallbackError", new Set([UnhandledCallbackError])]]);

/** Makes `instanceof` hold between the CommonJS copies that are loaded by now. A lone copy is left untouched. */
export function linkErrorClasses(): void {
  // Bundlers have no such cache, or one without paths.
  const loaded = require.cache ?? {};
  for (const path of Object.keys(loaded).filter((each) => ERROR_MODULE.test(each))) {
    for (const [name, type] of Object.entries((loaded[path]?.exports ?? {}) as Record<string, unknown>)) {
      if (typeof type !== "function" || !(type.prototype instanceof Error)) continue;
      copies.set(name, (copies.get(name) ?? new Set()).add(type));
    }
  }
  for (const types of copies.values()) if (types.size > 1) link([...types]);
}

function link(types: object[]): void {
  // Subclasses inherit this method, and must keep the ordinary meaning.
  function hasInstance(this: object, value: unknown): boolean {
    return (types.includes(this) ? types : [this]).some((type) => isOrdinaryInstance.call(type, value));
  }
  for (const type of types) {
    Reflect.defineProperty(type, Symbol.hasInstance, { value: hasInstance, configurable: true });
  }
}
