/** The file name of this platform's addon. A package may carry those of several platforms side by side. */
export function addonName(): string {
  const { platform, arch } = process;
  return `watchlock.${platform}-${arch}${platform === "linux" ? `-${linuxLibrary()}` : ""}.node`;
}

function linuxLibrary(): "gnu" | "musl" {
  // With the network in it, a report looks up the name of every open socket's peer.
  const report = process.report as NodeJS.ProcessReport & { excludeNetwork: boolean };
  const { excludeNetwork } = report;
  report.excludeNetwork = true;
  const { header } = report.getReport() as { header: { glibcVersionRuntime?: string } };
  report.excludeNetwork = excludeNetwork;
  return header.glibcVersionRuntime ? "gnu" : "musl";
}
