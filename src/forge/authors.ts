// Decides whose comments may lead to changes.

import * as z from "zod";
import { type GitHubClient, ignoreStatuses } from "./github-client";

export interface AuthoredComment {
  /** A bot's login ends in `[bot]`. A deleted account's is "". */
  author: string;
  /** GitHub's `author_association`. */
  association: string;
  body: string;
}

/** The fields that REST's issue comments and reviews share. */
export const restCommentSchema = z
  .object({
    node_id: z.string(),
    html_url: z.string(),
    user: z.object({ login: z.string() }).nullable(),
    author_association: z.string(),
    body: z.string().nullish(),
    state: z.string().optional(),
  })
  .transform(({ node_id, html_url, user, author_association, body, state }) => ({
    id: node_id,
    url: html_url,
    author: user?.login ?? "",
    association: author_association,
    body: body ?? "",
    reviewState: state,
  }));

export class TrustedAuthors {
  private readonly writeAccessByLogin = new Map<string, Promise<boolean | undefined>>();
  private readonly namedLogins: Set<string>;
  private viewerLogin?: string;

  /** `namedLogins` are trusted in addition to the user and to those with write access. */
  constructor(
    private readonly client: GitHubClient,
    namedLogins: string[] = [],
  ) {
    const logins = namedLogins.map((login) => login.trim().replace(/^@/, "").toLowerCase());
    this.namedLogins = new Set(logins.flatMap((login) => [login, `${login}[bot]`]));
  }

  /** Whether the account that `gh` is logged in to wrote the comment. */
  async isViewer({ author }: AuthoredComment): Promise<boolean> {
    const schema = z.object({ viewer: z.object({ login: z.string() }) });
    this.viewerLogin ??= (await this.client.runGraphql("query Viewer { viewer { login } }", {}, schema)).viewer.login;
    return author === this.viewerLogin;
  }

  async isTrusted(comment: AuthoredComment): Promise<boolean> {
    const { author, association } = comment;
    if (author === "") return false;
    if (this.namedLogins.has(author.toLowerCase()) || association === "OWNER") return true;
    if (await this.isViewer(comment)) return true;
    // The associations MEMBER and COLLABORATOR include read-only access, so they decide nothing.
    return (await this.writeAccessByLogin.getOrInsertComputed(author, () => this.hasWriteAccess(author))) ?? false;
  }

  /** Resolves to undefined if GitHub does not disclose the permission, as for a user without push access. */
  private hasWriteAccess(login: string): Promise<boolean | undefined> {
    const schema = z
      .object({ permission: z.string() })
      .transform(({ permission }) => /^(admin|write)$/.test(permission));
    const request = this.client.getJson(`collaborators/${encodeURIComponent(login)}/permission`, schema);
    return ignoreStatuses([403, 404], request);
  }
}
