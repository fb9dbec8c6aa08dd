import { expect, test } from "bun:test";
import { findOnPath } from "../../../../src/base/process/executables";
import { selectHostShell } from "../../../../src/hosts/opencode-1/shell-selection";

const { PATH } = process.env;
const defaultShell = process.platform === "darwin" ? "/bin/zsh" : findOnPath("bash", { PATH });

test.each([
  [undefined, "/bin/sh", "/bin/sh"],
  ["sh", "/bin/bash", findOnPath("sh", { PATH })],
  [undefined, "/usr/bin/fish", defaultShell],
  ["/missing/zsh", "/bin/sh", defaultShell],
  [undefined, undefined, defaultShell],
])("the configured shell %p with SHELL=%p selects %p", (configuredShell, SHELL, expected) => {
  expect(selectHostShell(configuredShell, { PATH, SHELL })).toBe(expected);
});
