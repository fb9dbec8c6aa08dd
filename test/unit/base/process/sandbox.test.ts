import { expect, test } from "bun:test";
import { buildSandboxPrefix, isReadOnlyPath } from "../../../../src/base/process/sandbox";

const policy = {
  readOnly: ['/home/a/my "app"/.git', '/home/a/my "app"', "/lib", "/shared"],
  writable: ['/home/a/my "app"/data', "/home/a", "/library", "/shared"],
};

test("the sandbox-exec profile has the inner rule last, and takes paths as parameters", () => {
  expect(buildSandboxPrefix({ kind: "seatbelt", program: "/usr/bin/sandbox-exec" }, policy)).toEqual([
    "/usr/bin/sandbox-exec",
    "-p",
    [
      "(version 1)",
      "(allow default)",
      '(deny file-write* (subpath (param "PATH_0")))',
      '(deny file-write* (subpath (param "PATH_1")))',
      '(allow file-write* (subpath (param "PATH_2")))',
    ].join("\n"),
    ...["-D", "PATH_0=/lib", "-D", 'PATH_1=/home/a/my "app"', "-D", 'PATH_2=/home/a/my "app"/data'],
  ]);
});

test("bubblewrap mounts only the paths whose access differs from their parent's", () => {
  expect(buildSandboxPrefix({ kind: "bubblewrap", program: "/bin/bwrap" }, policy)).toEqual([
    ...["/bin/bwrap", "--dev-bind", "/", "/"],
    ...["--ro-bind-try", "/lib", "/lib"],
    ...["--ro-bind-try", '/home/a/my "app"', '/home/a/my "app"'],
    ...["--dev-bind-try", '/home/a/my "app"/data', '/home/a/my "app"/data'],
    "--",
  ]);
});

test.each([
  ['/home/a/my "app"/.git/HEAD', true],
  ['/home/a/my "app"/database', true],
  ['/home/a/my "app"/data/file', false],
  ["/home/a/other", false],
  ["/library/file", false],
  ["/shared/file", false],
])("isReadOnlyPath(%s) is %p", (path, expected) => {
  expect(isReadOnlyPath(policy, path)).toBe(expected);
});
