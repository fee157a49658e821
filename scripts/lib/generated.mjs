// The files that are derived from another: the shared layout for C++, and cnats's codes for TypeScript.
import { readFileSync } from "node:fs";

/** @param {string} path */
const inProject = (path) => new URL(`../../${path}`, import.meta.url);

/** @param {string} path */
const readCode = (path) => readFileSync(inProject(path), "utf8").replace(/\/\*[^]*?\*\/|\/\/.*/g, "");

/**
 * The members of a C or TypeScript enum, numbered as C numbers them.
 * @param {string} body
 * @returns {[string, number][]}
 */
function members(body) {
  let value = -1;
  return [...body.matchAll(/(\w+)\s*(?:=\s*(\d+))?\s*(?:,|$)/g)].map(([, name, given]) => {
    value = given === undefined ? value + 1 : Number(given);
    return [name, value];
  });
}

function layoutHeader() {
  const enums = [...readCode("lib/binding/layout.ts").matchAll(/const enum (\w+) \{([^}]*)\}/g)].map(
    ([, name, body]) => {
      const lines = members(body).map(([member, value]) => `  k${member} = ${value},\n`);
      return `enum class ${name} : uint32_t {\n${lines.join("")}};\n`;
    },
  );
  return `// Generated from lib/binding/layout.ts, which explains each name, by \`npm run generate\`.
#pragma once

#include <cstdint>

namespace nats_native {

${enums.join("\n")}
template <typename Enum>
constexpr uint32_t Number(Enum member) {
  return static_cast<uint32_t>(member);
}

}  // namespace nats_native
`;
}

function statusCodes() {
  const header = readCode("deps/cnats/src/status.h");
  /** @param {string} type */
  const codes = (type) => members(new RegExp(`\\{([^{}]*)\\}\\s*${type};`).exec(header)?.[1] ?? "");
  const statuses = codes("natsStatus");
  if (statuses.some(([, value], index) => value !== index)) {
    throw new Error("natsStatus is no longer numbered from zero without gaps");
  }
  return `// Generated from the status.h of cnats by \`npm run generate\`.

/** The values of \`natsStatus\` on an error, in the order in which cnats numbers them. */
export const NatsStatus = {
${statuses.map(([name]) => `  ${name}: "${name}",\n`).join("")}} as const;

/** The name of a cnats status. */
export type NatsStatus = keyof typeof NatsStatus;

/** JetStream's error codes: the values of \`jsErrCode\` on an error, and of \`JetStreamApiError.code\`. */
export const JsErrCode = {
${codes("jsErrCode")
  .map(([name, value]) => `  ${name}: ${value},\n`)
  .join("")}} as const;

/** A JetStream error code that cnats knows. */
export type JsErrCode = (typeof JsErrCode)[keyof typeof JsErrCode];
`;
}

/** @returns {[URL, string][]} each generated file, with what it should hold */
export function generatedFiles() {
  return [
    [inProject("native/layout.h"), layoutHeader()],
    [inProject("lib/binding/errors/codes.ts"), statusCodes()],
  ];
}
