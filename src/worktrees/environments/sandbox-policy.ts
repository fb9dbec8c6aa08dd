// Determines which of the user's paths are read-only for the commands in a worktree, and stores that beside it.

import { existsSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import * as z from "zod";
import type { Environment } from "../../base/environment";
import { isAtOrInside } from "../../base/paths";
import type { SandboxPolicy } from "../../base/process/sandbox";
import { resolveSymlinks } from "../../base/symlinks";
import type { AppDirectories } from "../../config/directories";
import type { IsolationSettings } from "../../config/schema";
import { getWorktreesDirectory } from "../../config/worktrees-directory";
import { decodeByteString } from "../filesystem/byte-paths";
import { readJsonFile, writeFileAtomically } from "../filesystem/files";
import { getMetadataPaths } from "../filesystem/worktree-metadata";
import { parseIndexListing } from "../git/git-index";
import type { GitRepository } from "../git/repository";

/** Each path is a mount, which adds to the start-up time of every command. */
const MAX_ORIGINAL_PATH_COUNT = 100;
/** The root directory and the kernel's file systems, which hold none of the user's files and which programs need. */
const RUNTIME_PATH_PATTERN = /^\/(?:$|(?:dev|proc|sys|run(?!\/media\/))(?:\/|$))/;

const storedPolicySchema = z.object({
  isEnabled: z.boolean(),
  readOnly: z.array(z.string()),
  writable: z.array(z.string()),
});

interface WorktreeOrigin {
  /** The checkout, or the worktree that was copied instead. */
  source: string;
  repository: GitRepository;
  indexListing: string;
  /** The real paths outside the checkout that it refers to, most important first. */
  externalPaths: string[];
  env: Environment;
}

/** Returns the real paths of the originals of a new worktree. */
export function listOriginalPaths(
  { project, home }: AppDirectories,
  { source, repository, indexListing, externalPaths, env }: WorktreeOrigin,
): string[] {
  const isHomeCheckout = resolveSymlinks(project) === resolveSymlinks(home);
  // The home directory itself stays writable.
  const homeEntries = isHomeCheckout ? listTrackedHomeEntries(home, indexListing) : [];
  const ownPaths = [
    project,
    source,
    repository.gitDirectory,
    repository.commonDirectory,
    ...listCondaEnvironments(env),
  ];
  const paths = new Set([
    ...ownPaths.map((path) => resolveSymlinks(path)),
    ...(source === project ? [] : (readStoredPolicy(source)?.readOnly ?? [])),
    ...[...externalPaths, ...homeEntries].filter((path) => !RUNTIME_PATH_PATTERN.test(path)),
  ]);
  return [...paths].slice(0, MAX_ORIGINAL_PATH_COUNT);
}

/** Returns the active conda environment, unless it is the base one, which holds conda's package cache. */
function listCondaEnvironments({ CONDA_PREFIX: prefix }: Environment): string[] {
  return prefix && existsSync(join(prefix, "conda-meta")) && !existsSync(join(prefix, "pkgs")) ? [prefix] : [];
}

/**
 * Returns the entries of `home` that are tracked or contain tracked files. Omits hidden directories, in which programs
 * keep their caches and state.
 */
function listTrackedHomeEntries(home: string, indexListing: string): string[] {
  const names = new Set(parseIndexListing(indexListing).map(({ path }) => decodeByteString(path.replace(/\/.*/s, ""))));
  return [...names]
    .filter((name) => !name.startsWith(".") || statSync(join(home, name), { throwIfNoEntry: false })?.isFile())
    .map((name) => resolveSymlinks(join(home, name)));
}

/**
 * Stores the policy of the worktree `root` for the current `settings`. Without `originalPaths`, keeps those that are
 * stored, or uses the checkout if there are none.
 */
export function saveSandboxPolicy(
  root: string,
  directories: AppDirectories,
  { read_only: isEnabled = true, share = [] }: IsolationSettings,
  originalPaths = readStoredPolicy(root)?.readOnly ?? [resolveSymlinks(directories.project)],
): void {
  const { project, home, data, cache } = directories;
  const cacheHome = resolve(cache, "..", "..");
  const temporaryDirectories = [tmpdir(), "/tmp", "/var/tmp"];
  const sharedPaths = share.map((path) => resolve(project, path));
  const ownPaths = [root, data, getWorktreesDirectory(directories)];
  const writable = [home, cacheHome, ...temporaryDirectories, ...ownPaths, ...sharedPaths].map((path) =>
    resolveSymlinks(path),
  );
  const storedPolicy: z.infer<typeof storedPolicySchema> = { isEnabled, readOnly: originalPaths, writable };
  writeFileAtomically(getPolicyPath(root), JSON.stringify(storedPolicy));
}

/**
 * Returns the policy for commands in the worktree `root`, or undefined if `isolation.read_only` is false. The run's
 * `outputDirectory` stays writable, unless it contains the checkout `project`.
 */
export function readSandboxPolicy(
  root: string,
  run?: { project: string; outputDirectory?: string },
): SandboxPolicy | undefined {
  const storedPolicy = readStoredPolicy(root);
  if (!storedPolicy?.isEnabled) return undefined;
  const { readOnly, writable } = storedPolicy;
  if (!run?.outputDirectory || isAtOrInside(run.outputDirectory, run.project)) return { readOnly, writable };
  return { readOnly, writable: [...writable, resolveSymlinks(run.outputDirectory)] };
}

function readStoredPolicy(root: string): z.infer<typeof storedPolicySchema> | undefined {
  return readJsonFile(getPolicyPath(root), storedPolicySchema);
}

function getPolicyPath(root: string): string {
  return join(getMetadataPaths(root).directory, "sandbox-policy.json");
}
