// The options of Node's `net.connect` and `tls.connect`, which both libraries pass on.

import { cannotCopy, textOf } from "./connection";
import type { Fields, Parameters } from "./connection";

/** The caller reads the first four. The others only tune a socket. */
const ELSEWHERE_OR_IGNORED = new Set([
  ...["host", "port", "path", "tls", "autoSelectFamily", "autoSelectFamilyAttemptTimeout", "connectTimeout"],
  ...["enableTrace", "keepAlive", "keepAliveInitialDelay", "noDelay", "reconnectStrategy", "requestCert"],
  ...["signal", "socketTimeout", "timeout"],
]);

const REMEDIES: Record<string, string> = {
  checkServerIdentity: "set servername instead, or give new Client() a URL with ssl_check_hostname=false",
  passphrase: "give key decrypted",
  pfx: "give cert and key as PEM",
};

/** An option that is not known here may ask for more security, so it is refused. */
export function socketParameters(options: Fields, hasTls: boolean): Parameters {
  const { family, ca, cert, key, servername, rejectUnauthorized, minVersion, ...others } = options;
  for (const [name, value] of Object.entries(others)) {
    const isRefused = hasTls ? !ELSEWHERE_OR_IGNORED.has(name) : name === "lookup";
    if (isRefused && value !== undefined) cannotCopy(`the socket option ${name}`, REMEDIES[name]);
  }
  const plain = { family: textOf("family", family) };
  if (!hasTls) return plain;

  return {
    ...plain,
    tls: "true",
    ...(rejectUnauthorized === false ? { ssl_cert_reqs: "none" } : { ca: pemOf("ca", ca) }),
    cert: pemOf("cert", cert),
    key: pemOf("key", key),
    server_name: textOf("servername", servername),
    ssl_min_version: minVersion === "TLSv1.3" ? "772" : undefined,
  };
}

function pemOf(name: string, value: unknown): string | undefined {
  const pem = [value].flat().map((part) => textOf(name, part) ?? "");
  const text = pem.join("\n").trim();
  return !text || text.includes("-----BEGIN") ? text || undefined : cannotCopy(name, "it must be PEM text");
}

/** watchlock has one TLS setting for the Sentinels and the servers. */
export function sharedBySentinels(ofServers: Parameters, ofSentinels: Parameters): Parameters {
  const tlsOf = (parameters: Parameters): string => JSON.stringify({ ...parameters, family: undefined });
  if (tlsOf(ofServers) === tlsOf(ofSentinels)) return ofServers;
  return cannotCopy("TLS settings that differ between the Sentinels and the servers", "give both the same");
}
