import { serveStdio as serveConnection } from "@modelcontextprotocol/server/stdio";
import { onAbort } from "../base/clock";
import type { McpCatalog } from "./catalog";
import { RoundTripCoordinator } from "./round-trips";
import { createLegacyServer, createModernServer, forwardListChanges } from "./server";

/** Resolves when the client disconnects or `signal` aborts. Open requests are cancelled. */
export async function serveStdio(catalog: McpCatalog, signal: AbortSignal): Promise<void> {
  const disconnected = new Promise<unknown>((resolve) => {
    process.stdin.once("end", resolve).once("close", resolve);
    process.stdout.on("error", resolve);
    onAbort(signal, () => resolve(undefined));
  });
  // The client's first request selects the revision.
  const connection = serveConnection(({ era }) => {
    if (era === "legacy") return createLegacyServer(catalog);
    const server = createModernServer(catalog, new RoundTripCoordinator());
    // The SDK routes these notifications to the client's `subscriptions/listen` requests.
    forwardListChanges(catalog, server);
    return server;
  });
  await disconnected;
  await connection.close();
}
