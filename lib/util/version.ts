// Required, since TypeScript would copy an imported file into dist/. Bundlers inline it and tracers follow it.
// eslint-disable-next-line @typescript-eslint/no-require-imports -- see above
export const VERSION = (require("../../package.json") as { version: string }).version;
