// A package may carry the files of several platforms side by side.

/** The file name of this platform's addon. */
export function addonName(): string {
  return `watchlock.${platformName()}.node`;
}

/** The file name of this platform's `watchlock` command. */
export function commandName(): string {
  return `watchlock.${platformName()}${process.platform === "win32" ? ".exe" : ""}`;
}

function platformName(): string {
  const { platform, arch } = process;
  return `${platform}-${arch}${platform === "linux" ? `-${linuxLibrary()}` : ""}`;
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
