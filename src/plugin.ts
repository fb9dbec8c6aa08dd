// The entry points that OpenCode calls: `server` on 1.x and `setup` on 2.x.
import { createOpenCode1Entry as createServerEntry } from "./hosts/opencode-1/server";
import { createOpenCode2Entry as createSetupEntry } from "./hosts/opencode-2/setup";
import { openPlugin } from "./tools/plugin";

export const server = createServerEntry(openPlugin);
export const setup = createSetupEntry(openPlugin);
