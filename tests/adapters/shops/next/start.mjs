// Runs `next start` with a shop's arguments.

process.argv.splice(2, 1, "start", import.meta.dirname, "--hostname=127.0.0.1", "--port");
await import("next/dist/bin/next");
