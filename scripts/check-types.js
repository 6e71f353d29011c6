// Run `tsc --checkJs` and report the diagnostics of all files except those in lint-exemptions.json.
// tsconfig's `exclude` cannot do this: tsc checks an excluded file once another file imports it.

import { spawnSync } from "node:child_process";

import exemptPaths from "./lint-exemptions.json" with { type: "json" };

const result = spawnSync("tsc", ["--checkJs", "--pretty", "false"], { encoding: "utf8" });
if (result.error) throw result.error;
if (result.status !== 0 && !result.stdout) throw new Error(`tsc failed: ${result.stderr}`);

// A diagnostic starts with `PATH(LINE,COLUMN):`, and its continuation lines are indented.
const diagnostics = result.stdout
  .split(/^(?=\S)/m)
  .filter((diagnostic) => !exemptPaths.some((path) => diagnostic.startsWith(`${path}(`)))
  .join("");
process.stdout.write(diagnostics);
process.exitCode = diagnostics ? 1 : 0;
