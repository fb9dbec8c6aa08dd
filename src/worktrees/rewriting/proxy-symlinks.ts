// In a worktree, a symlink that leaves the checkout points to a proxy symlink, which points to a private copy. The
// proxy's path encodes the original target, so that the target can be recovered whatever a task has deleted.
import { toByteString } from "../filesystem/byte-paths";
import { getMetadataPaths } from "../filesystem/worktree-metadata";

const PROXY_DIRECTORY = "opun-doors";
const PROXY_PATH_PATTERN = new RegExp(`[/\\\\]${PROXY_DIRECTORY}[/\\\\]([\\w.+=/\\\\-]+)@$`);
/** File names are limited to 255 bytes, so a long encoded target is split into path segments. */
const NAME_SEGMENT_PATTERN = /.{1,200}/g;

/**
 * Returns the path of the proxy symlink for the external `target` in the worktree `root`. Both `target` and the result
 * are byte strings.
 */
export function getProxySymlinkPath(root: string, target: string): string {
  const encodedTarget = target.replace(/[^\w./-]/g, (byte) => `=${Buffer.from(byte, "latin1").toString("hex")}`);
  const segments = `${encodedTarget.replaceAll("/", "+")}@`.match(NAME_SEGMENT_PATTERN) ?? [];
  return [toByteString(getMetadataPaths(root).externalCopiesDirectory), PROXY_DIRECTORY, ...segments].join("/");
}

/** Returns the original target that a proxy symlink's path encodes. Any other `target` is returned unchanged. */
export function decodeProxyTarget(target: string): string {
  const encodedTarget = PROXY_PATH_PATTERN.exec(target)?.[1];
  if (encodedTarget === undefined) return target;
  const escapedTarget = encodedTarget.replace(/[/\\]/g, "").replaceAll("+", "/");
  return escapedTarget.replace(/=(\w\w)/g, (_, hex: string) => Buffer.from(hex, "hex").toString("latin1"));
}
