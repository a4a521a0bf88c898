// The certificate authorities that Node trusts. It brings its own, so a slim image has none in the system.

/** As PEM text. */
export function nodesAuthorities(): string[] {
  const tls = process.getBuiltinModule("node:tls");
  // From Node 22.15.
  const { getCACertificates } = tls as { getCACertificates?: () => string[] };
  return getCACertificates?.() ?? [...tls.rootCertificates, ...extraAuthorities()];
}

function extraAuthorities(): string[] {
  const path = process.env.NODE_EXTRA_CA_CERTS;
  try {
    return path ? [process.getBuiltinModule("node:fs").readFileSync(path, "utf8")] : [];
  } catch {
    // Node has warned of that, and goes on without them too.
    return [];
  }
}
