import { settle } from "../../orders.mjs";
import { client } from "../shop.mjs";

export async function POST(request) {
  return Response.json(await settle(client, await request.json()));
}
