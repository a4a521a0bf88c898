// What `watchlock` and `watchlock/wasm` both export.

export { BaseClient } from "./client";
export { Election } from "./election";
export * from "./errors";
export { Hold } from "./hold";
export type { Codec, Json, Storable } from "./json";
export { Lock, RwLock } from "./lock";
export type { AcquireOptions } from "./lock";
export { NOT_DONE } from "./once";
export type * from "./types";
