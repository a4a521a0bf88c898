"""The npm package, in the production builds of frameworks."""

import contextlib
import json
import re
import shutil
import subprocess
import urllib.request

import pytest

from harness import free_port
from harness.web import wait_for_port

pytestmark = pytest.mark.timeout(1200)

NEXT = {
    "next.config.mjs": """
export default { output: "standalone", serverExternalPackages: ["watchlock"] };
""",
    "app/route.js": """
import { Client } from "watchlock";
const client = new Client(process.env.WATCHLOCK_URL);
export const POST = () => client.lock("job").run((hold) => Response.json(hold.token));
""",
}

NEST = {
    "tsconfig.json": json.dumps(
        {
            "compilerOptions": {
                "module": "commonjs",
                "target": "es2023",
                "outDir": "dist",
                "strict": True,
                "skipLibCheck": True,
                "esModuleInterop": True,
                "experimentalDecorators": True,
                "emitDecoratorMetadata": True,
            }
        }
    ),
    "src/main.ts": """
import { Controller, Module, Post } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { Client } from "watchlock";
import "./entries";

const client = new Client(process.env.WATCHLOCK_URL!);

@Controller()
class Jobs {
  @Post()
  run() {
    return client.lock("job").run((hold) => hold.token);
  }
}

@Module({ controllers: [Jobs] })
class App {}

void NestFactory.create(App).then((app) => app.listen(process.env.PORT!, "127.0.0.1"));
""",
}


def write(folder, files):
    for name, text in files.items():
        (folder.path / name).parent.mkdir(exist_ok=True)
        (folder.path / name).write_text(text)


def serves_a_token(folder, program):
    port = free_port()
    env = {**folder.env, "PORT": str(port), "HOSTNAME": "127.0.0.1"}
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(["node", program], cwd=folder.path, env=env))
        stack.callback(server.kill)
        wait_for_port(port)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/", data=b"") as response:
            return re.fullmatch(rb"\d{16}", response.read())


@pytest.mark.parametrize("bundler", ["turbopack", "webpack"])
def test_next_standalone(folder, bundler):
    write(folder, NEXT)
    folder.env["NEXT_TELEMETRY_DISABLED"] = "1"
    (folder.path / "package.json").write_text("{}")
    folder.run(f"npm install next@16 react@19 react-dom@19 {folder.package('*.tgz')}")
    folder.run(f"npx --no next build --{bundler}")
    # Only what the build has copied is deployed.
    shutil.rmtree(folder.path / "node_modules")
    assert serves_a_token(folder, ".next/standalone/server.js")


def test_nest_with_commonjs(folder):
    write(folder, NEST)
    nest = " ".join(f"@nestjs/{name}@11" for name in ("cli", "common", "core", "platform-express"))
    others = "typescript@5 @types/node@20 reflect-metadata rxjs"
    folder.run(f"npm init --yes && npm install {nest} {others} {folder.package('*.tgz')}")

    exports = json.loads((folder.path / "node_modules/watchlock/package.json").read_text())[
        "exports"
    ]
    entries = [f"watchlock{path[1:]}" for path in exports if not path.endswith(".json")]
    lines = [f'export type Entry{n} = typeof import("{entry}");' for n, entry in enumerate(entries)]
    write(folder, {"src/entries.ts": "\n".join(lines)})
    folder.run("npx --no nest build")
    assert serves_a_token(folder, "dist/main.js")
