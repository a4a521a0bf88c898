import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores(["target/", ".venv/", ".tools/", "**/dist/"]),
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  {
    files: ["bindings-node/src/**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: { "@typescript-eslint/explicit-module-boundary-types": "error" },
  },
);
