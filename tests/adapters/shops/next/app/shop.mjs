// The shop that `../../README.md` describes, in Next.js. `make test-adapters-all` builds a copy, with `orders.mjs`.

import { Client } from "watchlock";

import { fetchHandlers, settings, url } from "../orders.mjs";

export const client = new Client(url, settings);
export const { POST, PUT, PATCH, DELETE } = fetchHandlers(client);
