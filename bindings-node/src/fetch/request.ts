// Captures a standard Request.

import type { Captured, Policy } from "../http/policy";
import type { Answer } from "../http/rules";
import { Buffer } from "../runtime";

/** For each body, its clone. When Node 22 collects a clone, it cancels the body that was cloned. */
const clones = new WeakMap<object, Request>();

export function admit(policy: Policy, request: Request): string | null | Answer {
  return policy.admit(request.method, (name) => request.headers.get(name) ?? undefined);
}

export function headOf({ method, url, headers }: Request): Omit<Captured, "body"> {
  const { origin, pathname, search } = new URL(url);
  const contentType = headers.get("content-type") ?? "";
  const contentEncoding = headers.get("content-encoding") ?? "";
  return { method, origin, target: pathname + search, contentType, contentEncoding };
}

/** Reads a clone, since the handler has to get the very request that its framework made. */
export async function capture(policy: Policy, request: Request): Promise<Captured | Answer> {
  if (request.bodyUsed) return { ...headOf(request), body: undefined };
  const clone = request.clone();
  if (request.body) clones.set(request.body, clone);
  const reader = (clone.body as ReadableStream<Uint8Array> | null)?.getReader();
  const chunks: Uint8Array[] = [];
  let size = 0;
  try {
    for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
      if ((size += read.value.length) > policy.bodyLimit) return policy.tooLarge;
      chunks.push(read.value);
    }
  } catch {
    return policy.incomplete;
  }
  return { ...headOf(request), body: Buffer.concat(chunks) };
}
