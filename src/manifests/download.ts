import { formatDuration, toSingleLine } from "../base/text";
import { getErrorMessage, UserError } from "../base/user-error";

const MAX_MEGABYTES = 4;
const MAX_REDIRECTS = 5;
const TIMEOUT_MS = 30_000;
const REDIRECT_STATUS_CODES: number[] = [301, 302, 303, 307, 308];

export interface DownloadOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
  /** Called before each request, including redirects. Throws to reject the URL. */
  authorizeUrl?(url: string): Promise<void>;
}

/**
 * Parses `urlText`, and converts the URL of a GitHub or GitLab file page to the URL of the raw file. Throws if it is
 * not a URL.
 */
export function toRawFileUrl(urlText: string): URL {
  if (!URL.canParse(urlText)) throw new UserError(`"${toSingleLine(urlText)}" is not a URL. Start it with https://.`);
  const url = new URL(urlText);
  url.hash = "";
  const [, repository, file] = /^(\/[^/]+\/[^/]+)\/(?:blob|raw)(\/.+)$/.exec(url.pathname) ?? [];
  if (file && /^(www\.)?github\.com$/.test(url.host))
    return new URL(`https://raw.githubusercontent.com${repository}${file}`);
  if (url.host === "gitlab.com") url.pathname = url.pathname.replace("/-/blob/", "/-/raw/");
  return url;
}

/** Formats a URL without its query string, which may contain a token. */
export function formatUrlForDisplay({ protocol, host, pathname }: URL): string {
  return `${protocol}//${host}${pathname}`;
}

/**
 * Downloads `initialUrl` and returns the body, following up to 5 redirects, within a timeout and a 4 MB limit. Requires
 * https, except on localhost.
 */
export async function downloadFile(initialUrl: URL, options: DownloadOptions): Promise<Buffer> {
  let url = initialUrl;
  let remainingMs = options.timeoutMs ?? TIMEOUT_MS;
  for (let redirectCount = 0; redirectCount <= MAX_REDIRECTS; redirectCount++) {
    validateDownloadUrl(url, initialUrl);
    // The time that the user takes to answer does not count towards the timeout.
    await options.authorizeUrl?.(url.href);
    const startTime = Date.now();
    const bodyOrRedirect = await fetchBodyOrRedirect(url, remainingMs, options);
    if (!(bodyOrRedirect instanceof URL)) return bodyOrRedirect;
    remainingMs = Math.max(1, remainingMs - (Date.now() - startTime));
    url = bodyOrRedirect;
  }
  throw new UserError(
    `${formatUrlForDisplay(initialUrl)} redirects more than ${MAX_REDIRECTS} times. Give the file's direct URL.`,
  );
}

function validateDownloadUrl(url: URL, initialUrl: URL): void {
  const subject =
    url === initialUrl
      ? formatUrlForDisplay(url)
      : `${formatUrlForDisplay(initialUrl)} redirects to ${toSingleLine(formatUrlForDisplay(url), 200)}, which`;
  if (url.protocol !== "https:" && !(url.protocol === "http:" && isLoopback(url)))
    throw new UserError(`${subject} is not https. Plain http is only for localhost.`);
  if (isLoopback(url) && !isLoopback(initialUrl))
    throw new UserError(`${subject} is on this machine. Redirects from a remote host to localhost are not followed.`);
  if (url.username || url.password)
    throw new UserError(`${subject} comes with a password. Download the file yourself, and add it by its path.`);
}

function isLoopback({ hostname }: URL): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);
}

/** Makes one request. Returns the response body, or the target URL of a redirect. */
async function fetchBodyOrRedirect(
  url: URL,
  remainingMs: number,
  { signal, timeoutMs = TIMEOUT_MS }: DownloadOptions,
): Promise<Buffer | URL> {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), remainingMs);
  try {
    const signals = signal ? [controller.signal, signal] : [controller.signal];
    const response = await fetch(url, { redirect: "manual", signal: AbortSignal.any(signals) });
    const location = response.headers.get("location");
    if (REDIRECT_STATUS_CODES.includes(response.status) && location) return new URL(location, url);
    if (!response.ok)
      throw new Error(`the server answered ${response.status}. Check the address, and that it is public`);
    return await readLimitedBody(response);
  } catch (error) {
    const timeoutMessage = controller.signal.aborted && `the download took over ${formatDuration(timeoutMs)}`;
    const cause =
      timeoutMessage ||
      getErrorMessage(error instanceof Error && error.cause ? error.cause : error) ||
      "it cannot be reached";
    throw new UserError(
      `Cannot download ${toSingleLine(formatUrlForDisplay(url), 200)}: ${toSingleLine(cause, 300).replace(/\.$/, "")}.`,
    );
  } finally {
    clearTimeout(timer);
    controller.abort();
  }
}

/** Counts the decompressed bytes as they arrive, because a server can misstate the length. */
async function readLimitedBody({ body }: Response): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let byteCount = 0;
  for await (const chunk of body ?? []) {
    byteCount += chunk.length;
    if (byteCount > MAX_MEGABYTES * 2 ** 20) throw new Error(`the file is over ${MAX_MEGABYTES} MB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
