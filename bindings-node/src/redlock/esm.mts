// Under Node, the default import of a CommonJS module is all its exports, and redlock's is the class.

export { ExecutionError, Lock, Redlock, Redlock as default, ResourceLockedError } from "./index.js";
export type * from "./index.js";
