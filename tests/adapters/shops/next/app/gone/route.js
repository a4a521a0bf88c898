import { redirect } from "next/navigation";
import { holdOf, idempotent } from "watchlock/fetch";

import { orderOf } from "../../orders.mjs";
import { client } from "../shop.mjs";

export const POST = idempotent(
  client,
  { scope: (request) => request.headers.get("user") },
  async (request) => {
    await orderOf(request.headers.get("plan"), holdOf(request));
    redirect("/pay");
  },
);
