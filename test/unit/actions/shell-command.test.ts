import { afterAll, describe, expect, test } from "bun:test";
import { existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { authorizeAccess } from "../../../src/actions/permissions/authorize";
import { runCommand } from "../../../src/actions/shell";
import { prepareCommand } from "../../../src/formats/shell/command";
import { evaluateShellPermission } from "../../../src/formats/shell/permission";
import { compileTemplate } from "../../../src/formats/templates/template";
import { getValueAtPath } from "../../../src/formats/value";
import { waitUntil } from "../../support/driver";

const root = realpathSync(mkdtempSync(join(tmpdir(), "opun-command-")));
const cwd = join(root, "project");
mkdirSync(cwd);
afterAll(() => rmSync(root, { recursive: true, force: true }));

const prepareTemplate = (text, values = {}, extraArguments = []) =>
  prepareCommand(
    compileTemplate(text),
    { lookup: (path) => getValueAtPath(values, path), env: { KEY: "s3cret" } },
    extraArguments,
  );
const getOutput = async (text, values?, extraArguments?) =>
  (await runCommand(prepareTemplate(text, values, extraArguments), { cwd })).output;

const SPECIAL_FRAGMENTS = [
  "'",
  '"',
  "`",
  "\\",
  "$HOME",
  "$(touch marker)",
  ";",
  "\n",
  "\r\n",
  "EOF",
  " ",
  "*",
  "{{x}}",
  "é😀",
  "#",
  ")",
  "}",
  "!",
];
const specialStrings = fc.string({ unit: fc.constantFrom(...SPECIAL_FRAGMENTS), maxLength: 12 });
const CONTEXTS = [
  ["printf %s {{x}}", "@"],
  ["printf %s 'a {{x}} $b'", "a @ $b"],
  ['printf %s "a\'{{x}}"', "a'@"],
  ["printf %s a\\{{x}} ${{x}}", "a\\@$@"],
  ["printf %s \"$(printf %s '{{x}}' {{x}}.)\"", "@@."],
  ['printf %s "`printf %s {{x}}.`"', "@."],
  ['printf %s "${unset:-{{x}}}"', "@"],
  ['# it\'s {{x}}\nv={{x}}; printf %s "$v"', "@"],
  ['printf %s "$(case a in a) printf %s {{x}}.;; esac)"', "@."],
  ["cat <<EOF\n'{{x}}' \"$((1+1))\"\nEOF\nprintf %s {{x}}", "'@' \"2\"\n@"],
  ["cat <<-'EOF' | cat\n\t$a `b` \\{{x}}\\\n\tEOF", "$a `b` \\@\\\n"],
];

describe("interpolated values", () => {
  test.each(["", "#!/bin/sh\n"])(
    "are passed byte for byte in every quoting context with the shebang %j",
    async (shebang) => {
      const script = shebang + CONTEXTS.map(([text]) => text).join("\n");
      const expected = CONTEXTS.map(([, text]) => text).join("");
      const expectExactValue = async (x) =>
        expect(await getOutput(script, { x })).toBe(expected.replaceAll("@", () => x));
      await fc.assert(fc.property(specialStrings, expectExactValue), {
        seed: 4,
        numRuns: 25,
        examples: [[SPECIAL_FRAGMENTS.join("")], [""]],
      });
      expect(existsSync(join(cwd, "marker"))).toBe(false);
    },
  );

  test("are passed inside bash-specific syntax", async () => {
    const text =
      "a=({{xs}}); [[ {{x}} == \"{{x}}\" && {{n}} -gt 1 ]] && printf %s $'\\t{{x}}' ${#a[@]} $(( {{n}} + 1 ))";
    expect(await getOutput(text, { x: "' \\n", xs: ["a b", "c"], n: "2" })).toBe("\t' \\n23");
  });

  test.each([50_000, 900_000])("may be %i characters long", async (length) => {
    const x = "it's $a `b`\n".repeat(length / 12);
    expect((await getOutput("printf %s {{x}}", { x })) === x).toBe(true);
  });

  test("a list expands to several words only as a whole unquoted word", async () => {
    const xs = ["a b", "", "*"];
    expect(await getOutput("printf '<%s>' {{xs}} {{none}} '{{xs}}'", { xs, none: [] })).toBe(
      '<a b><><*><["a b","","*"]>',
    );
    expect(await getOutput('v={{xs}}; printf %s "$v"', { xs })).toBe(JSON.stringify(xs));
  });

  test("extra arguments are appended to the command, or rejected where they cannot follow it", async () => {
    expect(await getOutput("printf '<%s>'\n", {}, ["a;b", "$c"])).toBe("<a;b><$c>");
    for (const text of ["true;", "true &&", "true # note", "(true)"])
      expect(() => prepareTemplate(text, {}, ["x"])).toThrow("cannot follow");
  });

  test.each([
    ["eval echo {{x}}", "shell source"],
    ["xargs bash -lc 'echo {{x}}'", "shell source"],
    ["sh <<EOF\necho {{x}}\nEOF", "shell source"],
    ["echo $(( {{x}} ))", "whole number"],
    ["[[ 1 -eq {{x}} ]]", "whole number"],
    ["echo ${a:{{x}}}", "whole number"],
    ["(( ${a:-{{x}} } ))", "whole number"],
    ["a=([{{x}}]=1)", "whole number"],
    ["{{x}}", "sh -c {{x}}"],
    ["#!/usr/bin/env node\n{{x}}", "shell script"],
    ["echo {{nul}}", "NUL"],
  ])("are rejected in %j", (text, cause) =>
    expect(() => prepareTemplate(text, { x: "a b", nul: "\0" })).toThrow(cause),
  );

  test("are shown quoted, and masked if secret", () => {
    const { source, display, masked } = prepareTemplate('send {{x}} "{{env.KEY}}"', { x: "a b" });
    expect([display, masked]).toEqual([`send 'a b' "s3cret"`, `send 'a b' "{{env.KEY}}"`]);
    expect(source).not.toContain("s3cret");
  });

  test("cannot hide a command from the permission rules, or inject one", async () => {
    const rules = [createBashRule("*", "allow"), createBashRule("touch *", "deny")];
    const text = CONTEXTS.filter(([source]) => !source.includes("`printf"))
      .map(([source]) => source)
      .join("\n");
    const getEffects = (x) =>
      [text, `${text}\ntouch a`].map((source) =>
        evaluateShellPermission(rules, prepareTemplate(source, { x }).display),
      );
    await fc.assert(
      fc.property(specialStrings, (x) => expect(getEffects(x)).toEqual(["allow", "deny"])),
      { seed: 4, numRuns: 300 },
    );
  });
});

describe("runCommand", () => {
  test("passes stdin, and returns stdout, stderr and the exit code", async () => {
    expect(await runCommand("cat; echo no >&2; exit 3", { cwd, stdin: "in" })).toMatchObject({
      ended: "exit",
      exitCode: 3,
      stdout: "in",
      stderr: "no\n",
      failure: "exited with code 3",
    });
  });

  test("does not open a pipe for stdin when there is no input", async () => {
    expect((await runCommand("test -c /dev/stdin", { cwd })).exitCode).toBe(0);
  });

  test("runs a script with its shebang's interpreter, even with CRLF line endings", async () => {
    const node = await runCommand(prepareTemplate("#!/usr/bin/env node\r\nconsole.log(process.argv[2])\r\n"), {
      cwd,
      args: ["a b"],
    });
    expect(node.output).toBe("a b\n");
    expect((await runCommand(prepareTemplate("#!/bin/bash -e\r\nfalse\r\necho on"), { cwd })).exitCode).toBe(1);
  });

  test("truncates long output to its head and tail", async () => {
    const { stdout, truncated } = await runCommand("seq 100000", { cwd, maxOutputLength: 28 });
    expect([stdout, truncated]).toEqual([
      "1\n2\n3\n4\n5\n6\n7\n\n[… 588867 characters left out …]\n\n99999\n100000\n",
      true,
    ]);
  });

  test("terminates a command that exceeds the output limit or the timeout", async () => {
    expect((await runCommand("yes", { cwd })).ended).toBe("output-limit");
    expect((await runCommand("sleep 100", { cwd, timeoutMs: 20 })).ended).toBe("timeout");
  });

  test("an abort terminates grandchild processes", async () => {
    const controller = new AbortController();
    await runCommand("mkfifo held", { cwd });
    // The FIFO's reader gets EOF only after every writer has exited.
    const pipeContent = readFile(join(cwd, "held"), "utf8");
    const resultPromise = runCommand("(echo up; touch up; sleep 600) > held & wait", {
      cwd,
      signal: controller.signal,
    });
    await waitUntil(() => existsSync(join(cwd, "up")));
    controller.abort();
    expect((await resultPromise).ended).toBe("aborted");
    expect(await pipeContent).toBe("up\n");
  });

  test("rejects a working directory that does not exist", async () => {
    await expect(runCommand("true", { cwd: join(root, "absent") })).rejects.toThrow("Cannot start");
  });
});

function createBashRule(resource, effect) {
  return { action: "bash", resource, effect };
}

describe("permissions", () => {
  const allowAll = { action: "*", resource: "*", effect: "allow" };
  const rules = [allowAll, createBashRule("touch *", "deny"), createBashRule("git push *", "ask")];

  test.each([
    "a && touch x",
    "a | touch x",
    "a\ntouch x &",
    "(touch x)",
    "{ touch x; }",
    "echo $(touch x)",
    'echo "`touch x`"',
    "cat <(touch x)",
    "if a; then touch x; fi",
    "for i in 1; do touch x; done",
    "case a in (a|b) touch x;; esac",
    "f() { touch x; }",
    "A=1 touch x",
    "'touch' x",
    "/usr/bin/touch x",
    "env A=1 touch x",
    "sh -c 'a; touch x'",
    "cat <<E\n$(touch x)\nE",
    "echo ${a:-$(touch x)}",
    "time -p touch x",
    "A=1 case a b; touch x",
    "echo `echo 'a`; touch x; `'`",
    "cat <<EF\nE\\\nF\ntouch x\nEF",
    "$program x",
    "timeout 5 $program x",
    "env A=1 nohup $'touc\\x68' x",
    'time $"touch" x',
    "[[ <(touch x) ]]",
    "echo ${a-<(touch x)}",
    "A\\\n=1 touch x",
    "{fd}>a touch x",
    "a=(b)`touch x`",
    "a[1 ]$(touch x)=b",
    "echo 'open",
    "echo a | sh",
    "echo a | sudo bash",
    "echo a | bash -s -- b",
    "echo a | bash -o pipefail",
    "echo a | . /dev/stdin",
    "source <(echo a)",
    "echo a > run.sh; sh run.sh",
    "echo a | tee run.sh && ./run.sh",
    'eval "$a"',
  ])("denies %j", (line) => expect(evaluateShellPermission(rules, line)).toBe("deny"));

  test.each([
    "echo 'a; touch x'",
    "echo a # ; touch x",
    "cat <<'E'\n$(touch x)\nE",
    "a 2>&1 &> log",
    "[ -f a ] && [[ a < b ]]",
    "sh script.sh",
    "bash --version",
    "sudo which bash",
    "ls | xargs sh -n",
    "echo a > log; ./script.sh < log",
    "env A=$a timeout 5 ls $directory",
    "for touch in a b; do echo $touch; done",
    "echo $((1 << 2)) \\\n touch x",
  ])("allows %j", (line) => expect(evaluateShellPermission(rules, line)).toBe("allow"));

  test("an allow list must cover each subcommand except cd", () => {
    const allowList = [createBashRule("*", "deny"), createBashRule("npm *", "allow")];
    expect(
      ["cd a && npm test", "npm test; ls", "cd a", ""].map((line) => evaluateShellPermission(allowList, line)),
    ).toEqual(["allow", "deny", "deny", "deny"]);
  });

  test("a denial names the rule and contains no secret", async () => {
    const authorization = authorizeAccess({ rules, project: cwd }, { shell: prepareTemplate("touch {{env.KEY}}") });
    await expect(authorization).rejects.toThrow(/^(?!.*s3cret).*bash "touch \*" denies/);
  });

  test("prompts only for the subcommands that need approval, and rejects when it cannot prompt", async () => {
    const requests = [];
    const shell = "ls && git push origin";
    await authorizeAccess({ rules, project: cwd, ask: async (request) => requests.push(request) > 0 }, { shell });
    expect(requests).toEqual([{ action: "bash", resources: ["git push origin"], detail: shell }]);
    await expect(authorizeAccess({ rules, project: cwd }, { shell })).rejects.toThrow("nobody can be asked");
    await expect(authorizeAccess({ rules, project: cwd, ask: async () => false }, { shell })).rejects.toThrow(
      "declined",
    );
  });

  test("read checks resolve symlinks, and apply external_directory outside the project", async () => {
    writeFileSync(join(root, "outside"), "");
    writeFileSync(join(cwd, "a.env"), "");
    symlinkSync(join(root, "outside"), join(cwd, "out"));
    symlinkSync(join(cwd, "a.env"), join(cwd, "harmless"));
    const deniedResources = [
      ["external_directory", "*"],
      ["read", "*.env"],
      ["read", "private/*"],
    ];
    const access = {
      rules: [allowAll, ...deniedResources.map(([action, resource]) => ({ action, resource, effect: "deny" }))],
      project: cwd,
    };
    await authorizeAccess(access, { read: "..notes" });
    await expect(authorizeAccess(access, { read: "out" })).rejects.toThrow("external_directory");
    await expect(authorizeAccess(access, { shell: "cat ../outside" })).rejects.toThrow("external_directory");
    await expect(authorizeAccess(access, { read: "harmless" })).rejects.toThrow('read "*.env"');
    await expect(authorizeAccess(access, { read: join(cwd, "private/a") })).rejects.toThrow('read "private/*"');
  });
});
