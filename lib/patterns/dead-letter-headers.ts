// Apart from dead-letters/, since the package exports these names without loading that pattern.

/** The names of a dead letter's own headers. */
export const DeadLetterHeader = {
  /** `1`. It changes only if a header is removed or changes its meaning. */
  Version: "Dead-Letter-Version",
  Stream: "Dead-Letter-Stream",
  Consumer: "Dead-Letter-Consumer",
  Subject: "Dead-Letter-Subject",
  /** The subject's bytes in base64, where `Subject` cannot hold them: it has white space at an end, or is not UTF-8. */
  SubjectBase64: "Dead-Letter-Subject-Base64",
  Sequence: "Dead-Letter-Sequence",
  /** When the original was stored, in RFC 3339. */
  Time: "Dead-Letter-Time",
  Attempts: "Dead-Letter-Attempts",
  /** A {@link DeadLetterReason}. */
  Reason: "Dead-Letter-Reason",
  /** The error and its causes, as one line of at most 512 bytes. */
  Error: "Dead-Letter-Error",
} as const;

/**
 * Why a message was given up: it `failed` on its last attempt, the application `rejected` it, or it was delivered
 * again and again and stayed `unsettled`, as when it kills the process.
 */
export type DeadLetterReason = "failed" | "rejected" | "unsettled";
