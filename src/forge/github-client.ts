// Calls GitHub's REST and GraphQL APIs through `gh api`, which holds the user's credentials.

import * as z from "zod";
import type { Clock } from "../base/clock";
import { formatDuration, toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { tryParseJson } from "../formats/value";

const REQUEST_TIMEOUT_MS = 120_000;
const MAX_TRANSIENT_RETRIES = 4;
const MAX_RATE_LIMIT_WAITS = 6;
/** GitHub asks for at least this delay after a secondary rate limit that has no `retry-after` header. */
const SECONDARY_LIMIT_DELAY_MS = 60_000;
const PLAIN_OUTPUT_ENV = { GH_FORCE_TTY: "", CLICOLOR_FORCE: "0", NO_COLOR: "1", GH_PROMPT_DISABLED: "1" };

export const repositorySchema = z.object({ host: z.string(), owner: z.string(), name: z.string() });
export type Repository = z.output<typeof repositorySchema>;

export interface GitHubContext {
  readonly clock: Clock;
  runCommand(
    command: string[],
    options: { stdin?: string; env?: Record<string, string>; timeoutMs?: number },
  ): Promise<{ stdout: string; stderr: string }>;
  sleep(durationMs: number, detail: string): Promise<void>;
}

interface GitHubResponse {
  /** 0 if there was no response. */
  status: number;
  headers: Map<string, string>;
  body: string;
  stderr: string;
}

export class GitHubError extends UserError {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

/** Resolves to undefined if `request` is rejected with one of the HTTP `statuses`. */
export function ignoreStatuses<T>(statuses: number[], request: Promise<T>): Promise<T | undefined> {
  return request.catch((error) =>
    error instanceof GitHubError && statuses.includes(error.status) ? undefined : Promise.reject(error),
  );
}

const errorBodySchema = z.object({
  message: z.string().optional(),
  errors: z.array(z.object({ type: z.string().optional(), message: z.string().optional() })).catch([]),
});

/** The REST paths that its methods take are relative to `repos/OWNER/NAME/`. */
export class GitHubClient {
  constructor(
    private readonly context: GitHubContext,
    readonly repository: Repository,
  ) {}

  async getText(path: string): Promise<string> {
    return (await this.sendRequest("GET", this.toEndpoint(path))).body;
  }

  async getJson<T>(path: string, schema: z.ZodType<T>): Promise<T> {
    return parseBody(path, schema, await this.getText(path));
  }

  /** Returns the elements of all pages. `pageSchema` extracts them from one page. */
  async listPages<T>(path: string, pageSchema: z.ZodType<T[]>, parameters: Record<string, string> = {}): Promise<T[]> {
    const elements: T[] = [];
    let query: string | undefined = `${new URLSearchParams({ ...parameters, per_page: "100" })}`;
    while (query !== undefined) {
      const { headers, body } = await this.sendRequest("GET", `${this.toEndpoint(path)}?${query}`);
      elements.push(...parseBody(path, pageSchema, body));
      query = /<[^>?]*\?([^>]*)>; rel="next"/.exec(headers.get("link") ?? "")?.[1];
    }
    return elements;
  }

  async sendJson<T>(method: "POST" | "PATCH", path: string, input: object, schema: z.ZodType<T>): Promise<T> {
    return parseBody(path, schema, (await this.sendRequest(method, this.toEndpoint(path), input)).body);
  }

  /** Runs a GraphQL query or mutation, and returns its `data`. */
  async runGraphql<T>(query: string, variables: object, schema: z.ZodType<T>): Promise<T> {
    const { body } = await this.sendRequest("POST", "graphql", { query, variables }, query.startsWith("query"));
    return parseBody("graphql", z.object({ data: schema }), body).data;
  }

  private toEndpoint(path: string): string {
    return `repos/${this.repository.owner}/${this.repository.name}/${path}`;
  }

  /**
   * Waits out rate limits. After a server or network error it retries only if `isReadOnly`, because a write may have
   * taken effect.
   */
  private async sendRequest(
    method: string,
    endpoint: string,
    input?: object,
    isReadOnly = method === "GET",
  ): Promise<GitHubResponse> {
    const { context } = this;
    const args = ["--hostname", this.repository.host, "--method", method, "--include", endpoint];
    let [waitCount, retryCount] = [0, 0];
    for (;;) {
      const response = await runGhApi(context, args, input);
      const { status, headers, body, stderr } = response;
      const { message, errors = [] } = errorBodySchema.safeParse(tryParseJson(body)).data ?? {};
      if (status >= 200 && status < 300 && errors.length === 0) return response;
      const cause = [message, ...errors.map((error) => error.message)].filter(Boolean).join(": ") || stderr;
      const isRateLimited = status === 429 || ([200, 403].includes(status) && /rate limit/i.test(cause));
      if (isRateLimited && waitCount < MAX_RATE_LIMIT_WAITS) {
        const delayMs = getRateLimitDelayMs(headers, context.clock.now(), waitCount++);
        await context.sleep(delayMs, `waiting ${formatDuration(delayMs)} for GitHub's rate limit`);
      } else if (isReadOnly && (status === 0 || status >= 500) && retryCount < MAX_TRANSIENT_RETRIES)
        await context.sleep(1000 * 2 ** retryCount++, "retrying a request to GitHub");
      else {
        const statusLabel = status ? ` with HTTP ${status}` : "";
        throw new GitHubError(`gh api ${method} ${endpoint} failed${statusLabel}: ${toSingleLine(cause, 500)}`, status);
      }
    }
  }
}

async function runGhApi(context: GitHubContext, args: string[], input?: object): Promise<GitHubResponse> {
  const { stdout, stderr } = await context.runCommand(["gh", "api", ...args, ...(input ? ["--input", "-"] : [])], {
    stdin: input && JSON.stringify(input),
    env: PLAIN_OUTPUT_ENV,
    timeoutMs: REQUEST_TIMEOUT_MS,
  });
  // A job's log has colors. Newer versions of gh print them only with this flag, which older ones reject.
  const escapeFlag = "--allow-escape-sequences";
  if (stderr.includes(escapeFlag) && !args.includes(escapeFlag)) return runGhApi(context, [...args, escapeFlag], input);
  const [head = "", status = "0", headerText = ""] = /^HTTP\S+ (\d+)[^\n]*\n(.*?)\r\n\r\n/s.exec(stdout) ?? [];
  const headerEntries = headerText
    .matchAll(/^([^:\n]+): (.*)$/gm)
    .map(([, name = "", value = ""]): [string, string] => [name.toLowerCase(), value]);
  return { status: Number(status), headers: new Map(headerEntries), body: stdout.slice(head.length), stderr };
}

function getRateLimitDelayMs(headers: Map<string, string>, nowMs: number, waitCount: number): number {
  const retryAfterSeconds = Number(headers.get("retry-after"));
  if (retryAfterSeconds > 0) return retryAfterSeconds * 1000;
  if (headers.get("x-ratelimit-remaining") !== "0") return SECONDARY_LIMIT_DELAY_MS * 2 ** waitCount;
  // The reset time is on the server's clock.
  const serverNowMs = Date.parse(headers.get("date") ?? "") || nowMs;
  return Math.max(1000, Number(headers.get("x-ratelimit-reset")) * 1000 - serverNowMs || SECONDARY_LIMIT_DELAY_MS);
}

function parseBody<T>(path: string, schema: z.ZodType<T>, body: string): T {
  const { success, data, error } = schema.safeParse(tryParseJson(body));
  if (success) return data;
  throw new UserError(`GitHub's response to ${path} is invalid: ${toSingleLine(z.prettifyError(error), 300)}`);
}
