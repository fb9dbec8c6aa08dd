import { expect, test } from "bun:test";
import { createToolCall } from "../support/model";
import { describeOneHost } from "../support/suite";
import { followTutorial } from "../support/tutorial";

const createSource = (calls: string) => `export function slug(title) {
  const plain = title${calls};
  return plain.toLowerCase().trim().replace(/\\s+/g, "-");
}
`;

describeOneHost(1, "the tutorial", { plugin: false, serve: false }, (host) => {
  test("every command prints the documented output, with an agent whose first attempt fails", async () => {
    const createWriteCall = (calls: string) =>
      createToolCall("write", {
        [host.version === 1 ? "filePath" : "path"]: "src/slug.js",
        content: createSource(calls),
      });
    const answers = [
      createWriteCall('.normalize("NFD")'),
      "slug() now splits accents from their letters.",
      createWriteCall('.normalize("NFD").replace(/\\p{M}/gu, "")'),
      "slug() now drops accents, so Café becomes cafe.",
    ];
    host.model.script(({ step }) => answers[step]);
    expect(await followTutorial(host.sandbox, "Where to go next", host.binary)).toBe(7);
    expect(host.model.requests[2].lastUser).toContain("not ok 2 - drops accents");
  });
});
