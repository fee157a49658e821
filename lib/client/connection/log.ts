import { checkFunction, checkKnownOptions, checkOptions, invalid } from "../../util/arguments";

/** From the fewest entries to the most. `info` includes warnings; `trace` has a line for every message. */
export type LogLevel = "error" | "info" | "debug" | "trace";

/** Where the log goes. Credentials, headers and payloads never appear in it. */
export interface LogOptions {
  /** `"info"` by default. */
  level?: LogLevel;
  /** Standard error by default. What it throws is ignored, and what it does on the connection is not logged. */
  listener?: (level: LogLevel, text: string) => void;
}

const LEVELS: readonly LogLevel[] = ["error", "info", "debug", "trace"];

type Writer = (text: string) => void;

/** A writer for each level that is on. `log.debug?.(...)` costs nothing otherwise, not even its argument. */
export type Log = Readonly<Record<LogLevel, Writer | undefined>>;

export function createLog(options: LogOptions | undefined): Log {
  const { level = "info", listener = toStandardError } = checkOptions("log", options);
  checkKnownOptions(options, ["level", "listener"], "log");
  if (!LEVELS.includes(level)) throw invalid("log.level", `must be one of ${LEVELS.join(", ")}`, level);
  checkFunction("log.listener", listener);

  // A listener that publishes its lines would otherwise be called for those publishes, without end.
  let writing = false;
  const writer = (name: LogLevel): Writer | undefined => {
    if (!options || LEVELS.indexOf(name) > LEVELS.indexOf(level)) return undefined;
    return (text) => {
      if (writing) return;
      writing = true;
      try {
        listener(name, text);
      } catch {
        // A broken log must not break the connection, and there is nowhere left to report it.
      }
      writing = false;
    };
  };
  return { error: writer("error"), info: writer("info"), debug: writer("debug"), trace: writer("trace") };
}

function toStandardError(level: LogLevel, text: string): void {
  console.error(`nats-native ${level}: ${text}`);
}
