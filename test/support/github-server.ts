// A GitHub stand-in on loopback, for the real `gh`. It serves the one repository shop/cart from a bare git repository,
// and follows docs.github.com/rest and docs.github.com/graphql in what it answers.
import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { text as readText } from "node:stream/consumers";

/** gh uses plain HTTP for this host, and reaches it through the stand-in as its proxy. */
export const GITHUB_HOST = "github.localhost";
export const REPOSITORY_URL = `http://${GITHUB_HOST}/shop/cart`;
export const DUMMY_TOKEN = "dummy-token";
const API_URL = `http://api.${GITHUB_HOST}`;

export interface CheckOutcome {
  name: string;
  /** "success" by default. */
  conclusion?: string;
  log?: string;
  /** Reported as a commit status, which has no log. */
  isStatus?: boolean;
  /** How many requests for the commit's checks still find it pending. */
  pendingPolls?: number;
}

class HttpError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly errors?: object[],
  ) {
    super(message);
  }
}

export class GitHubStandIn {
  viewer = "me";
  permissions = { me: "write", maintainer: "admin", reader: "read" };
  /** Caps `per_page` and `first`, so that few records fill several pages. */
  maxPageSize = 100;
  /** Branch protection. */
  rules = { requiresApproval: false, requiresResolvedThreads: false, requiresUpToDate: false, optionalChecks: [] };
  /** Returns a commit's check results. It is called once for each commit, and again for each rerun. */
  runChecks: (commit: string, attempt: number) => CheckOutcome[] = () => [];
  /** Called before each request takes effect. It may return a failure to send instead. */
  intercept?: (request: string) => "primary" | "secondary" | number | undefined;
  /** Called after a write has taken effect, and before its response is sent. */
  onWrite?: (request: string) => unknown;
  /** Issues and pull requests, which share their numbers. */
  issues = [];
  checks = [];
  /** Each request, as "METHOD path" or "graphql OperationName". */
  requests: string[] = [];
  writes: string[] = [];
  port = 0;
  private nextId = 1000;
  private readonly checkedCommits = new Set<string>();
  private readonly server = createServer((request, response) => this.handleRequest(request, response));

  constructor(readonly origin: string) {}

  async start(): Promise<this> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    this.port = this.server.address().port;
    return this;
  }

  stop(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  runGit(...args: string[]): string {
    return execFileSync("git", ["--git-dir", this.origin, ...args], {
      encoding: "utf8",
      env: { PATH: process.env.PATH },
    }).trim();
  }

  get pullRequests() {
    return this.issues.filter(({ head }) => head);
  }

  addIssue(fields) {
    const issue = {
      number: this.issues.length + 1,
      title: "Title",
      body: null,
      state: "open",
      labels: [],
      comments: [],
      ...fields,
    };
    this.issues.push(issue);
    return issue;
  }

  addPullRequest(fields) {
    return this.addIssue({ base: "main", draft: false, threads: [], reviews: [], ...fields });
  }

  /** Adds a comment to `comments`: those of an issue or a thread, or the reviews of a pull request. */
  addComment(comments, author: string, body: string, state = "SUBMITTED") {
    const comment = { id: `C_${this.nextId++}`, author, body, state };
    comments.push(comment);
    return comment;
  }

  addThread(pullRequest, author: string, body: string, path = "src/a.txt") {
    const thread = { id: `T_${this.nextId++}`, path, isResolved: false, comments: [] };
    this.addComment(thread.comments, author, body);
    pullRequest.threads.push(thread);
    return thread;
  }

  /** Returns GitHub's `mergeable_state`. */
  getMergeState(pullRequest): string {
    const { base, head, threads, reviews } = pullRequest;
    const { rules } = this;
    if (spawnSync("git", ["--git-dir", this.origin, "merge-tree", "--write-tree", base, head]).status) return "dirty";
    if (rules.requiresUpToDate && this.runGit("rev-list", "--count", `${head}..${base}`) !== "0") return "behind";
    const checks = this.listLatestChecks(this.runGit("rev-parse", head));
    const unmetChecks = checks.filter(({ conclusion, pendingPolls }) => pendingPolls > 0 || conclusion !== "success");
    const isBlocked =
      unmetChecks.some(({ name }) => !rules.optionalChecks.includes(name)) ||
      (rules.requiresApproval && reviews.at(-1)?.state !== "APPROVED") ||
      (rules.requiresResolvedThreads && threads.some(({ isResolved }) => !isResolved));
    return isBlocked ? "blocked" : unmetChecks.length > 0 ? "unstable" : "clean";
  }

  private listChecks(commit: string) {
    if (!this.checkedCommits.has(commit)) this.addChecks(commit, this.runChecks(commit, 1), 1);
    this.checkedCommits.add(commit);
    return this.checks.filter((check) => check.commit === commit);
  }

  private listLatestChecks(commit: string) {
    return [...new Map(this.listChecks(commit).map((check) => [check.name, check])).values()];
  }

  private addChecks(commit: string, outcomes: CheckOutcome[], attempt: number): void {
    for (const outcome of outcomes)
      this.checks.push({
        id: this.nextId++,
        commit,
        attempt,
        conclusion: "success",
        pendingPolls: 0,
        log: "",
        ...outcome,
      });
  }

  private async handleRequest(request, response): Promise<void> {
    const url = new URL(request.url, API_URL);
    const input = JSON.parse((await readText(request)) || "{}");
    const operation = /^\w+ (\w+)/.exec(input.query ?? "")?.[1];
    const label = operation
      ? `graphql ${operation}`
      : `${request.method} ${url.pathname.replace("/repos/shop/cart/", "")}`;
    this.requests.push(label);
    const headers: Record<string, string> = { "content-type": "application/json", "x-ratelimit-remaining": "4999" };
    const send = (status: number, body: unknown) =>
      response.writeHead(status, headers).end(typeof body === "string" ? body : JSON.stringify(body));
    try {
      const failure = this.intercept?.(label);
      if (failure === "primary") {
        const message = "API rate limit exceeded for user ID 1.";
        Object.assign(headers, {
          "x-ratelimit-remaining": "0",
          "x-ratelimit-reset": `${Math.ceil(Date.now() / 1000)}`,
        });
        return operation ? send(200, { errors: [{ type: "RATE_LIMITED", message }] }) : send(403, { message });
      }
      if (failure === "secondary") {
        headers["retry-after"] = "1";
        throw new HttpError(403, "You have exceeded a secondary rate limit.");
      }
      if (failure) throw new HttpError(failure, "Server Error");
      // A log is served from another host, to which gh sends no token.
      if (url.hostname === "logs.localhost") {
        headers["content-type"] = "text/plain";
        return send(200, this.formatLog(Number(url.pathname.slice(1))));
      }
      if (request.headers.authorization !== `token ${DUMMY_TOKEN}`) throw new HttpError(401, "Bad credentials");
      const body = operation
        ? { data: this.runGraphql(operation, input.variables) }
        : this.runRest(label, url, input, headers);
      if (operation ? input.query.startsWith("mutation") : request.method !== "GET") {
        this.writes.push(label);
        await this.onWrite?.(label);
      }
      send(headers.location ? 302 : request.method === "POST" && !operation ? 201 : 200, body);
    } catch (error) {
      send(error.status ?? 500, { message: error.message, errors: error.errors });
    }
  }

  private runRest(label: string, url: URL, input, headers: Record<string, string>): unknown {
    const parameters = Object.fromEntries(url.searchParams);
    const paginate = (records) => {
      const [size, page] = [
        Math.min(Number(parameters.per_page ?? 30), this.maxPageSize),
        Number(parameters.page ?? 1),
      ];
      const nextQuery = new URLSearchParams({ ...parameters, page: `${page + 1}` });
      if (page * size < records.length) headers.link = `<${API_URL}/repositories/1/x?${nextQuery}>; rel="next"`;
      return records.slice((page - 1) * size, page * size);
    };
    const listOpen = (issues) => issues.filter(({ state }) => state === (parameters.state ?? "open"));
    const routes: Record<string, (parameter: string) => unknown> = {
      "GET issues": () =>
        paginate(
          listOpen(this.issues)
            .filter(({ labels }) => labels.some((name) => name.toLowerCase() === parameters.labels.toLowerCase()))
            .map((issue) => this.formatIssue(issue)),
        ),
      "GET issues/*": (number) => this.formatIssue(findRecord(this.issues, number)),
      "GET issues/*/comments": (number) =>
        paginate(findRecord(this.issues, number).comments.map((comment) => this.formatComment(comment))),
      "POST issues/*/comments": (number) =>
        this.formatComment(this.addComment(findRecord(this.issues, number).comments, this.viewer, input.body)),
      "GET pulls": () =>
        paginate(
          listOpen(this.pullRequests).filter(({ head }) => [undefined, `shop:${head}`].includes(parameters.head)),
        ).map((pullRequest) => this.formatPullRequest(pullRequest)),
      "POST pulls": () => this.formatPullRequest(this.createPullRequest(input)),
      "GET pulls/*": (number) => this.formatMergeability(findRecord(this.pullRequests, number)),
      "PATCH pulls/*": (number) => this.formatPullRequest(Object.assign(findRecord(this.pullRequests, number), input)),
      "GET pulls/*/reviews": (number) =>
        paginate(
          findRecord(this.pullRequests, number).reviews.map((review) => ({
            ...this.formatComment(review),
            state: review.state,
          })),
        ),
      "GET collaborators/*/permission": (login) => ({
        permission: this.permissions[decodeURIComponent(login)] ?? "read",
      }),
      "GET commits/*/check-runs": (commit) => {
        const checks = parameters.filter === "all" ? this.listChecks(commit) : this.listLatestChecks(commit);
        const runs = checks.filter(({ isStatus }) => !isStatus).toReversed();
        return { total_count: runs.length, check_runs: paginate(runs).map(formatCheckRun) };
      },
      "GET commits/*/status": (commit) => {
        const statuses = paginate(this.listLatestChecks(commit).filter(({ isStatus }) => isStatus)).map(formatStatus);
        const state =
          statuses.find((status) => status.state !== "success")?.state ?? (statuses.length ? "success" : "pending");
        return { state, statuses };
      },
      "GET actions/jobs/*/logs": (id) => {
        headers.location = `http://logs.localhost/${findRecord(this.checks, id, "id").id}`;
        return "";
      },
      "POST actions/jobs/*/rerun": (id) => {
        const { commit, name, attempt } = findRecord(this.checks, id, "id");
        this.addChecks(
          commit,
          this.runChecks(commit, attempt + 1).filter((outcome) => outcome.name === name),
          attempt + 1,
        );
        return {};
      },
    };
    for (const [pattern, respond] of Object.entries(routes)) {
      const match = new RegExp(`^${pattern.replace("*", "([^/]+)")}$`).exec(label);
      if (match) return respond(match[1]);
    }
    throw new HttpError(404, "Not Found");
  }

  private runGraphql(operation: string, { number, id, cursor, body }): unknown {
    const createConnection = (records, after, formatNode) => {
      const [start, end] = [Number(after ?? 0), Number(after ?? 0) + Math.min(50, this.maxPageSize)];
      return {
        pageInfo: { hasNextPage: end < records.length, endCursor: `${end}` },
        nodes: records.slice(start, end).map(formatNode),
      };
    };
    const formatComments = ({ comments }, after?) =>
      createConnection(comments, after, ({ author, ...comment }) => ({
        ...comment,
        url: `${REPOSITORY_URL}#${comment.id}`,
        diffHunk: "@@ -1 +1 @@\n-old\n+new",
        authorAssociation: this.getAssociation(author),
        author: { __typename: author.endsWith("[bot]") ? "Bot" : "User", login: author.replace("[bot]", "") },
      }));
    const findThread = () =>
      findRecord(
        this.pullRequests.flatMap(({ threads }) => threads),
        id,
        "id",
      );
    switch (operation) {
      case "Viewer":
        return { viewer: { login: this.viewer } };
      case "ReviewThreads": {
        const formatThread = (thread) => ({ ...thread, line: 1, originalLine: 1, comments: formatComments(thread) });
        const reviewThreads = createConnection(findRecord(this.pullRequests, number).threads, cursor, formatThread);
        return { repository: { pullRequest: { reviewThreads } } };
      }
      case "ThreadComments":
        return { node: { comments: formatComments(findThread(), cursor) } };
      case "ReplyToThread":
        return {
          addPullRequestReviewThreadReply: {
            comment: { id: this.addComment(findThread().comments, this.viewer, body).id },
          },
        };
      case "ResolveThread":
        findThread().isResolved = true;
        return { resolveReviewThread: { thread: { id } } };
    }
    throw new HttpError(400, `The stand-in has no GraphQL operation ${operation}.`);
  }

  private createPullRequest({ head: qualifiedHead, ...fields }) {
    const head = qualifiedHead.replace(/^shop:/, "");
    const reject = (message: string) => {
      throw new HttpError(422, "Validation Failed", [{ resource: "PullRequest", code: "custom", message }]);
    };
    for (const branch of [head, fields.base])
      if (!this.runGit("branch", "--list", branch)) reject(`No branch ${branch}.`);
    if (this.runGit("rev-list", "--count", `${fields.base}..${head}`) === "0")
      reject(`No commits between ${fields.base} and ${head}`);
    if (this.pullRequests.some((other) => other.head === head && other.state === "open"))
      reject(`A pull request already exists for shop:${head}.`);
    return this.addPullRequest({ head, ...fields });
  }

  private getAssociation(author: string): string {
    return author in this.permissions ? "MEMBER" : "NONE";
  }

  private formatIssue({ number, title, body, state, comments, head }) {
    const html_url = `${REPOSITORY_URL}/${head ? "pull" : "issues"}/${number}`;
    return { number, title, body, state, html_url, comments: comments.length, pull_request: head && { html_url } };
  }

  private formatComment({ id, author, body }) {
    return {
      node_id: id,
      html_url: `${REPOSITORY_URL}#${id}`,
      user: { login: author },
      author_association: this.getAssociation(author),
      body,
    };
  }

  private formatPullRequest(pullRequest) {
    const { head, base, draft, merged_at = null } = pullRequest;
    const { pull_request: _, ...fields } = this.formatIssue(pullRequest);
    const repo = { full_name: "shop/cart" };
    return {
      ...fields,
      draft,
      merged_at,
      head: { ref: head, sha: this.runGit("rev-parse", head), repo },
      base: { ref: base, repo },
    };
  }

  /** GitHub computes mergeability in the background, starting with the first request after a push. */
  private formatMergeability(pullRequest) {
    const tips = this.runGit("rev-parse", pullRequest.base, pullRequest.head);
    const state = pullRequest.computedTips === tips ? this.getMergeState(pullRequest) : "unknown";
    pullRequest.computedTips = tips;
    return {
      ...this.formatPullRequest(pullRequest),
      mergeable: state === "unknown" ? null : state !== "dirty",
      mergeable_state: state,
    };
  }

  private formatLog(id: number): string {
    const { log } = findRecord(this.checks, id, "id");
    const lines = ["##[group]Run tests", "\u001b[36;1mmake test\u001b[0m", "##[endgroup]", ...log.split("\n")];
    const endLines = ["##[error]Process completed with exit code 1.", "Post job cleanup."];
    return `\uFEFF${[...lines, ...endLines].map((line) => `2026-01-01T00:00:00.0000000Z ${line}\n`).join("")}`;
  }
}

function findRecord(records, value: string | number, field = "number") {
  const record = records.find((candidate) => `${candidate[field]}` === `${value}`);
  if (record) return record;
  throw new HttpError(404, "Not Found");
}

function formatCheckRun(check) {
  const isPending = check.pendingPolls-- > 0;
  return {
    id: check.id,
    name: check.name,
    status: isPending ? "in_progress" : "completed",
    conclusion: isPending ? null : check.conclusion,
    html_url: `${REPOSITORY_URL}/actions/runs/1/job/${check.id}`,
    app: { slug: "github-actions" },
    check_suite: { id: 1 },
    output: { title: null, summary: null, text: null },
  };
}

function formatStatus(check) {
  const state = check.pendingPolls-- > 0 ? "pending" : check.conclusion;
  return { id: check.id, context: check.name, state, description: check.log, target_url: "http://ci.localhost/1" };
}
