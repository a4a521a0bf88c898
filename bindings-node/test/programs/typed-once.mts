// The types of `once`. This program is only compiled.

import { Client, NOT_DONE } from "watchlock";
import type { Codec } from "watchlock";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
const is =
  <Expected,>() =>
  <Actual,>(value: Actual, ...proof: Same<Actual, Expected> extends true ? [] : [never]) => [value, proof];

interface Receipt {
  id: string;
  at: Date;
  note?: string;
  lines: (number | undefined)[];
}
interface Tree {
  children: Tree[];
}
declare const receipt: Receipt;
declare const tree: Tree;
declare const totals: Record<string, number>;
const client = new Client("memory://");

is<{ id: string; at: string; note?: string; lines: (number | null)[] }>()(
  await client.once("k", () => receipt),
);
is<{ token: number }>()(await client.once("k", async ({ token }) => ({ token })));
is<number>()(await client.once<number>("k", async () => 1));
is<null>()(await client.once("k", async () => {}));
is<string | null>()(await client.once("k", () => receipt.note));
is<number>()((await client.once("k", () => totals)).a);
is<number>()((await client.once("k", () => tree)).children[0].children.length);
is<boolean>()((await client.onceDetailed("k", () => 1, { maxHold: 1000 })).replayed);

const big: Codec<bigint, string> = { encode: String, decode: BigInt };
is<bigint>()(await client.once("k", () => BigInt(1), { codec: big }));
is<Date>()(
  await client.once("k", () => receipt.at, {
    codec: { encode: (at) => at.getTime(), decode: (time) => new Date(time) },
  }),
);

const lookUp = async () => (totals.a ? receipt : NOT_DONE);
is<string>()((await client.once("k", () => receipt, { recover: lookUp })).at);
is<bigint>()(await client.once("k", () => BigInt(1), { codec: big, recover: () => BigInt(2) }));
is<boolean>()(await client.resolve("k", BigInt(1), { codec: big, token: 1 }));
is<boolean>()(await client.resolve("k", receipt));

// @ts-expect-error: recover has to give what the operation does
await client.once("k", () => 1, { recover: () => "1" });
// @ts-expect-error: JSON has no such numbers
await client.once("k", () => ({ total: 1n }));
// @ts-expect-error: it would be stored as {}
await client.once("k", async () => new Response());
// @ts-expect-error: so would this
await client.once("k", () => [new Map<string, number>()]);
// @ts-expect-error: and this
await client.once("k", () => ({ error: new Error() }));
// @ts-expect-error: and a promise that is not awaited
await client.once("k", () => ({ later: Promise.resolve(1) }));
// @ts-expect-error: a codec has to give what can be stored
await client.once("k", () => 1n, { codec: { encode: (value) => value, decode: () => 1n } });
