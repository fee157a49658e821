import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** A certificate for localhost, from the openssl command, and the server's configuration for it. */
export function selfSigned() {
  const dir = mkdtempSync(join(tmpdir(), "nats-native-bench-"));
  const [cert, key] = [join(dir, "cert.pem"), join(dir, "key.pem")];
  const request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost".split(" ");
  execFileSync("openssl", [...request, "-out", cert, "-keyout", key], { stdio: "ignore" });
  return {
    ca: readFileSync(cert, "utf8"),
    config: `tls { cert_file: ${JSON.stringify(cert)}, key_file: ${JSON.stringify(key)} }`,
    remove: () => rmSync(dir, { recursive: true }),
  };
}
