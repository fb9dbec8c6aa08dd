// A worktree's files contain the worktree's path where the checkout's files contain the checkout's. Git trees always
// use the checkout's path, so that no worktree path is merged, and a symlink that only opun rewrote is not a change.

import * as fs from "node:fs";
import { dirname, isAbsolute } from "node:path";
import { decodeByteString, resolveBytePath, toByteString } from "../filesystem/byte-paths";
import { hasSameContents, readByteStringChunks, writeFileChunks } from "../filesystem/file-chunks";
import { createParentDirectories, lstatIfExists } from "../filesystem/files";
import { pairParentDirectories } from "../filesystem/nesting";
import {
  createSymlink,
  EXTERNAL_TARGET_SEPARATOR,
  type ExternalTargetResolver,
  isEscapingTarget,
  toExternalTarget,
} from "./copy-file";
import { PathReplacer } from "./path-replacer";
import { decodeProxyTarget, getProxySymlinkPath } from "./proxy-symlinks";

export class PathRewriter {
  private readonly worktreeReplacer: PathReplacer;
  private readonly checkoutReplacer: PathReplacer;

  constructor(
    private readonly project: string,
    private readonly root: string,
    /** The worktree that `root` is a copy of, whose path may also appear in the files. */
    source = root,
  ) {
    this.worktreeReplacer = new PathReplacer([project], root);
    this.checkoutReplacer = new PathReplacer(
      [root, source],
      project,
      [root, source].flatMap((worktreeRoot) =>
        pairParentDirectories(worktreeRoot, project).filter(
          ([, projectParent]) => dirname(projectParent) !== projectParent,
        ),
      ),
    );
  }

  /**
   * Writes a copy with the checkout's path into `directory` for each of `paths` that contains the worktree's path.
   * Returns the copied paths.
   */
  copyWithCheckoutPaths(paths: string[], directory: string): string[] {
    return paths.filter((path) => {
      const [from, to] = [resolveBytePath(this.root, path), resolveBytePath(directory, path)];
      const stats = lstatIfExists(from);
      const target = stats?.isSymbolicLink() ? fs.readlinkSync(from, "latin1") : undefined;
      const needsRewrite =
        target === undefined
          ? stats?.isFile() && this.checkoutReplacer.isTextWithSource(readByteStringChunks(from))
          : this.toCheckoutTarget(target) !== target;
      if (!stats || !needsRewrite) return false;
      createParentDirectories(directory, path);
      if (target === undefined)
        writeFileChunks(to, this.checkoutReplacer.replaceInChunks(readByteStringChunks(from)), stats.mode);
      else fs.symlinkSync(Buffer.from(this.toCheckoutTarget(target), "latin1"), to);
      return !hasSameContents(from, to);
    });
  }

  /**
   * Rewrites for the worktree the symlinks among `paths` that git wrote into `directory` (the worktree or its staging
   * directory). Returns those whose target now differs from the checkout's.
   */
  rewriteSymlinks(
    paths: string[],
    directory = this.root,
    resolveExternalTarget: ExternalTargetResolver = (target) => this.toExistingProxy(target),
  ): string[] {
    return paths.filter((path) => {
      const link = resolveBytePath(directory, path);
      if (!lstatIfExists(link)?.isSymbolicLink()) return false;
      const originalTarget = fs.readlinkSync(link, "latin1");
      const target = this.toWorktreeTarget(path, originalTarget, resolveExternalTarget);
      if (target !== originalTarget) {
        fs.unlinkSync(link);
        createSymlink(Buffer.from(target, "latin1"), link, Buffer.from(target, "latin1"));
      }
      return this.toCheckoutTarget(target) !== target;
    });
  }

  private toWorktreeTarget(path: string, target: string, resolveExternalTarget: ExternalTargetResolver): string {
    if (isEscapingTarget(path, target))
      return resolveExternalTarget(toExternalTarget(resolveBytePath(this.project, path), target));
    if (!isAbsolute(target) || this.toCheckoutTarget(target) !== target) return target;
    return toByteString(this.worktreeReplacer.mapPath(decodeByteString(target)) ?? "") || resolveExternalTarget(target);
  }

  private toExistingProxy(target: string): string {
    const proxySymlink = getProxySymlinkPath(this.root, target);
    return lstatIfExists(decodeByteString(proxySymlink)) ? proxySymlink : target;
  }

  private toCheckoutTarget(worktreeTarget: string): string {
    const target = decodeProxyTarget(worktreeTarget);
    const separatorIndex = target.startsWith(`${toByteString(this.project)}/`)
      ? target.indexOf(EXTERNAL_TARGET_SEPARATOR)
      : -1;
    return separatorIndex < 0
      ? this.checkoutReplacer.replaceInText(target, true)
      : target.slice(separatorIndex + EXTERNAL_TARGET_SEPARATOR.length);
  }
}
