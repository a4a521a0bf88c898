import process from "node:process";

import { count } from "./count.mjs";

count(process.argv[2], Number(process.argv[3])).then(console.log);
