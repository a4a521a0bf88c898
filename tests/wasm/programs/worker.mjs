import { count } from "./count.mjs";

export default {
  async fetch(request) {
    const { url, rounds } = await request.json();
    return Response.json(await count(url, rounds));
  },
};
