// Loads the addon, which `native/src/lib.rs` defines.

import type * as Path from "node:path";

import type { Driver } from "../driver";
import type { RulesClass } from "../http/rules";
import { messageOf } from "../runtime";
import { addonName } from "./platform";

export interface NativeClient extends Driver {
  provideCredentials(username: string | undefined, password: string): void;
  failCredentials(cause: string): void;
  stopWaking(): void;
  usesTls(): boolean;
  holdName(name: string): void;
  releaseName(name: string): void;
  advance(milliseconds: number): void;
  lose(name: string): void;
  setOutage(isDown: boolean): void;
  send(): number;
  connections(): number[];
  duplicateSocket(connection: number): number | null;
  feed(connection: number, bytes: Uint8Array, length: number): void;
}

interface Addon {
  NativeClient: new (
    url: string,
    settings: string,
    hasCredentials: boolean,
    watchesSockets: boolean,
    wake: () => void,
  ) => NativeClient;
  Rules: RulesClass;
  applyRule(rule: string): string;
  trustAuthorities(pem: string): void;
  closeAll(): void;
}

let addon: Addon | undefined;

export function loadAddon(): Addon {
  if (addon) return addon;
  try {
    // File tracers, such as those of Next.js, copy the folder only if they can follow a plain `require` to this path.
    // eslint-disable-next-line @typescript-eslint/no-require-imports
    const path = (require("node:path") as typeof Path).join(__dirname, "../../addons", addonName());
    addon = process.getBuiltinModule("node:module").createRequire(__filename)(path) as Addon;
  } catch (cause) {
    throw new Error(
      `watchlock cannot load its native addon: ${messageOf(cause).split("\n")[0] ?? ""}. ` +
        'If this program is bundled, mark the package "watchlock" as external. ' +
        'Where native addons cannot load, import "watchlock/wasm" instead.',
      { cause },
    );
  }
  process.on("exit", () => addon?.closeAll());
  return addon;
}
