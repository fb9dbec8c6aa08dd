// A loopback web server and a manifest to serve from it.
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";

type PageContent = string | Buffer | object | ((response: ServerResponse) => void);

/**
 * Starts a loopback HTTP server that serves the pages added with `put`. An object is served as JSON, which is also
 * valid YAML.
 */
export async function startSite() {
  const pages = new Map<string, PageContent>();
  const requests: string[] = [];
  const server = createServer(({ url = "" }, response) => {
    requests.push(url);
    const page = pages.get(url);
    if (typeof page === "function") page(response);
    else if (page === undefined) response.writeHead(404).end();
    else response.end(typeof page === "string" || Buffer.isBuffer(page) ? page : JSON.stringify(page));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    requests,
    /** Serves `page` at `path`, and returns its URL. */
    put(path: string, page: PageContent) {
      pages.set(path, page);
      return `http://127.0.0.1:${(server.address() as AddressInfo).port}${path}`;
    },
    stop() {
      server.closeAllConnections();
      server.close();
    },
  };
}

export const createRedirectHandler = (location: string) => (response: ServerResponse) =>
  response.writeHead(302, { location }).end();

/**
 * Returns a manifest with one item of each kind. Each of its commands creates a file named `ran-…` in the project if it
 * runs.
 */
export function createKitManifest(imports: object = {}, header: object = {}) {
  return {
    name: "release-kit",
    version: "1.0.0",
    ...header,
    imports: {
      prompts: [{ name: "notes", content: "Write notes for {{tag}} from {{file:CHANGES.md}}." }],
      workflows: [{ name: "ship", agents: [{ id: "tag", run: "touch ran-step" }] }],
      subagents: [{ name: "scribe", description: "Writes notes.", system_prompt: "Be brief." }],
      actions: [{ name: "tidy", type: "script", script: "#!/bin/sh\ntouch ran-script\n" }],
      ...imports,
    },
  };
}
