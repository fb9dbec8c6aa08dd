// Parses the URLs of git remotes, issues and pull requests.

import type { Repository } from "./github-client";

const REMOTE_URL =
  /^(?:([a-z+]+):\/\/)?(?:[^@/]+@)?([a-z\d][\w.-]+)(?::\d+(?=\/))?[:/]\/?([\w.-]+)\/([\w.-]+?)(?:\.git)?\/?$/i;
const ISSUE_URL = /^https?:\/\/(?:www\.)?([\w.-]+)\/([\w.-]+)\/([\w.-]+)\/(?:issues|pull)\/(\d+)(?:[/?#]\S*)?$/i;

export interface IssueReference {
  number: number;
  /** Unset for `12` and `#12`. */
  repository?: Repository;
}

/** Returns undefined for a local path. The host of an SSH URL may be an alias. */
export function parseRemoteUrl(url: string): (Repository & { isSsh: boolean }) | undefined {
  const [, scheme = "ssh", host, owner, name] = REMOTE_URL.exec(url) ?? [];
  if (!host || !owner || !name || !url.includes(":") || scheme === "file") return undefined;
  return { host: host.toLowerCase(), owner, name, isSsh: scheme.includes("ssh") };
}

/** Parses `12`, `#12`, or the URL of an issue or a pull request. */
export function parseIssueReference(text: string): IssueReference | undefined {
  const [, digits] = /^#?([1-9]\d{0,9})$/.exec(text) ?? [];
  if (digits) return { number: Number(digits) };
  const [, host, owner, name, number] = ISSUE_URL.exec(text) ?? [];
  if (!host || !owner || !name) return undefined;
  return { number: Number(number), repository: { host: host.toLowerCase(), owner, name } };
}

export function formatRepository({ owner, name }: Repository): string {
  return `${owner}/${name}`;
}

/** Compares `OWNER/NAME` strings, in which GitHub ignores letter case. */
export function isSameRepository(first: string | undefined, second: string): boolean {
  return first?.toLowerCase() === second.toLowerCase();
}
