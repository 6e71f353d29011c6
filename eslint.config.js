import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

import exemptPaths from "./scripts/lint-exemptions.json" with { type: "json" };

export default defineConfig(
  globalIgnores([".*/", "build/", "src/slidekin/server/static/vendor/", ...exemptPaths]),
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  {
    files: ["src/**"],
    languageOptions: { globals: { ...globals.browser, OpenSeadragon: "readonly" } },
  },
  { ignores: ["src/**"], languageOptions: { globals: globals.node } },
);
