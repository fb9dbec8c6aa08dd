import { existsSync, readFileSync } from "node:fs";
import { join, relative, sep } from "node:path";
import * as z from "zod";
import { findDeniedPaths } from "../../actions/diff";
import { getCallerAccess } from "../../actions/permissions/access";
import { findOnPath } from "../../base/process/executables";
import { formatCount, toSingleLine, truncateMiddle } from "../../base/text";
import { UserError } from "../../base/user-error";
import { tryParseJson } from "../../formats/value";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { runGit } from "../../worktrees/git/git";
import { defineStepFunction, type FunctionContext } from "../step-function";
import { findChangeBase } from "./base";
import { type ChangedFile, createPatchReader, listChangedFiles, readFileDiff } from "./changed-files";
import { changeSchema, type ReviewedChange } from "./schemas";

/** About 25,000 tokens: few sessions, each of which a reviewer still reads closely. */
const MAX_GROUP_LENGTH = 100_000;
const MAX_CHANGE_LENGTH = 20 * MAX_GROUP_LENGTH;
const MAX_FILE_COUNT = 1000;
const MAX_INTENT_LENGTH = 3000;
const PULL_REQUEST_TIMEOUT_MS = 10_000;

type DiffPart = ReviewedChange["groups"][number]["parts"][number];

export const readChange = defineStepFunction({
  name: "read-change",
  description:
    "Reads all that has changed since the merge base with `base`, with the code around it, in groups that one reviewer can read.",
  input: z.object({ base: z.string().trim().optional() }),
  result: changeSchema,
  access: "read",
  async run(input, context) {
    const { directory, task } = context;
    const root = decodeByteString(await runGit(directory, ["rev-parse", "--show-toplevel"])).replace(/\r?\n$/, "");
    const { revision, label, problem } = await findChangeBase(root, input.base || undefined);
    const files = await listChangedFiles(root, revision);
    if (problem && files.length === 0) throw new UserError(`Found no base to compare with. ${problem}`);
    files.sort((a, b) => getSortKey(a.path).localeCompare(getSortKey(b.path), "en"));

    const access = getCallerAccess(context, task.job.origin.caller, directory);
    const toDisplayPath = (path: string): string => relative(directory, join(root, path)).replaceAll(sep, "/");
    const parts: DiffPart[] = [];
    let totalLength = 0;
    const readPatch = createPatchReader(root, revision, files);
    const readFile = async (file: ChangedFile): Promise<string | undefined> => {
      const { path, previousPath = path } = file;
      if (totalLength > MAX_CHANGE_LENGTH || parts.length >= MAX_FILE_COUNT) return "the change is too large";
      if ((await findDeniedPaths(access, root, [path, previousPath])).length > 0) return "the read permission";
      const lines = await readFileDiff(root, file, readPatch);
      if (!lines) return "binary";
      const status = file.previousPath ? `renamed from ${toDisplayPath(previousPath)}` : file.status;
      for (const chunk of splitEvenly(lines, (line) => line.length + 1)) {
        const diff = chunk.join("\n");
        parts.push({ path: toDisplayPath(path), status: status.replace(/^untracked$/, "new"), diff });
        totalLength += diff.length;
      }
      return undefined;
    };
    const skipped: ReviewedChange["skipped"] = [];
    for (const file of files) {
      context.signal.throwIfAborted();
      const reason = file.skipReason ?? (await readFile(file));
      if (reason) skipped.push({ path: toDisplayPath(file.path), reason });
    }
    const groups = (parts.length > 0 ? splitEvenly(parts, ({ diff }) => diff.length) : []).map((groupParts) => ({
      title: toSingleLine(groupParts.map(({ path }) => path).join(", ")),
      parts: groupParts,
    }));
    const data = {
      base: revision,
      base_label: label,
      intent: groups.length > 0 ? await readIntent(context, revision) : "",
      files: files.map(({ path }) => toDisplayPath(path)),
      groups,
      skipped,
      lacks_packages: arePackagesMissing(root),
      warning: problem && `Only uncommitted changes were read. ${problem}`,
    };
    return { data, text: `${formatCount(files.length, "file")} changed since ${label}.` };
  },
});

/** Without the packages few commands can run, and writing them would waste the reviewer's output tokens. */
function arePackagesMissing(root: string): boolean {
  const hasEntry = (name: string): boolean => existsSync(join(root, name));
  if (!hasEntry("package.json") || ["node_modules", ".pnp.cjs"].some(hasEntry)) return false;
  return /"(dependencies|workspaces)"\s*:\s*[{[]\s*"/.test(readFileSync(join(root, "package.json"), "utf8"));
}

/** Sorts `test/a/b.test.ts` next to `src/a/b.ts`, so that they are likely to be in one group. */
function getSortKey(path: string): string {
  return path.replace(/(?<=^|\/)((src|lib|main|tests?|specs?|__tests__|unit|integration)\/|test_)/g, "");
}

/** Splits `entries` into the fewest runs of about equal length, none of which is much above `MAX_GROUP_LENGTH`. */
function splitEvenly<T>(entries: T[], getLength: (entry: T) => number): T[][] {
  const totalLength = entries.reduce((sum, entry) => sum + getLength(entry), 1);
  const targetLength = totalLength / Math.ceil(totalLength / MAX_GROUP_LENGTH);
  let offset = 0;
  const runs = Map.groupBy(entries, (entry) => {
    offset += getLength(entry);
    return Math.floor((offset - getLength(entry) / 2) / targetLength);
  });
  return entries.length > 0 ? [...runs.values()] : [[]];
}

/** Returns the pull request's text, if `gh` finds one for a pushed branch, and the commit messages since `revision`. */
async function readIntent(context: FunctionContext, revision: string): Promise<string> {
  // Before the first commit there is no log, and a branch need not have an upstream.
  const queryGit = (...args: string[]): Promise<string> =>
    runGit(context.directory, args).then(decodeByteString, () => "");
  const logOptions = ["--no-merges", "--no-show-signature", "--reverse", "--max-count=50", "--format=%B"];
  const messages = await queryGit("log", ...logOptions, `${revision}..HEAD`, "--");
  const isPushed = messages !== "" && (await queryGit("rev-parse", "--verify", "@{upstream}")) !== "";
  const response =
    isPushed && findOnPath("gh", context.env)
      ? await context
          .runCommand(["gh", "pr", "view", "--json", "title,body,state"], { timeoutMs: PULL_REQUEST_TIMEOUT_MS })
          .catch(() => undefined)
      : undefined;
  const { title = "", body = "", state } = Object(tryParseJson(response?.stdout ?? ""));
  // A pull request template's instructions are HTML comments.
  const pullRequestText = state === "OPEN" ? `${title}\n${body}`.replace(/<!--.*?-->/gs, "") : "";
  return [pullRequestText, messages]
    .map((text) => truncateMiddle(text.replace(/\s*\n/g, "\n").trim(), MAX_INTENT_LENGTH))
    .filter(Boolean)
    .join("\n");
}
