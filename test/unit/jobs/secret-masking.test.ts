import { describe, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { isCredentialName } from "../../../src/jobs/credentials";
import { SecretMasker } from "../../../src/jobs/secret-masker";
import { browseLibrary } from "../../../src/operations/browse";
import { runOfflineTest } from "../../../src/replay/run-test";
import { saveRunAsTest } from "../../../src/replay/save-test";
import { readMaskedText, readRawText } from "../../../src/store/outputs";
import { startBackgroundTask } from "../../../src/tasks/background-task";
import { readJournal } from "../../support/journal";
import { createSeededRandom } from "../../support/simulation/machine";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
// Built from fragments so that secret scanners do not flag this file.
const GITHUB_TOKEN = `ghp${"_"}${"a1B2".repeat(9)}`;
const PEM_PRIVATE_KEY = ["-----BEGIN", `PRIVATE KEY-----\n${"TUlJRXZR\n".repeat(9)}-----END`, "PRIVATE KEY-----"].join(
  " ",
);

test("isCredentialName recognizes credentials by name", () => {
  const credentialNames = [
    "PGPASSWORD",
    "api_token",
    "apiKey",
    "MYSQL_PWD",
    "AWS_SECRET_ACCESS_KEY",
    "STRIPE_KEY",
    "db-pass",
  ];
  const otherNames = ["NODE_ENV", "PWD", "SSH_AUTH_SOCK", "max_tokens", "TOKEN_FILE", "sort_key", "KEYBOARD", "author"];
  expect([...credentialNames, ...otherNames].filter(isCredentialName)).toEqual(credentialNames);
});

describe("masking", () => {
  const env = {
    NODE_ENV: "test",
    PGPASSWORD: "root",
    USE_TOKEN: "true",
    DB: "pg://u:p%40ssword1@db/x",
    A_KEY: "one two/3",
  };
  const masker = new SecretMasker(env, { config: { api_token: "nested-token" } });

  test.each([
    ["latest test, true, chroot", "latest test, true, chroot"],
    ["as root", "as ⟦env.PGPASSWORD⟧"],
    ["nested-token", "⟦config.api_token⟧"],
    ["p@ssword1 one%20two%2F3", "⟦password⟧ ⟦env.A_KEY⟧"],
    ["redis://:hunter2@cache:6379 http://host:80/a@b", "redis://:⟦password⟧@cache:6379 http://host:80/a@b"],
    [`push ${GITHUB_TOKEN}.`, "push ⟦token⟧."],
    ["-H 'Authorization: Bearer abcdefgh'", "-H 'Authorization: Bearer ⟦token⟧'"],
    [PEM_PRIVATE_KEY, "⟦private key⟧"],
    ["DB_PASSWORD=s3cretvalue PORT=123456789", "DB_PASSWORD=⟦DB_PASSWORD⟧ PORT=123456789"],
    ["--api-key=abcd12345 /x?token=abcd12345&page=1", "--api-key=⟦api-key⟧ /x?token=⟦token⟧&page=1"],
    [
      "User Id=sa;Password=abcd12345; host=db password=abcd12345 x",
      "User Id=sa;Password=⟦Password⟧; host=db password=⟦password⟧ x",
    ],
    ['{"access_token": "a.b$c12345", "id":"abcd12345"}', '{"access_token": "⟦access_token⟧", "id":"abcd12345"}'],
    ["aws_secret_access_key = abcd/12345\r\n", "aws_secret_access_key = ⟦aws_secret_access_key⟧\r\n"],
    [
      "db:\n  password: abcd12345\n-H 'X-Api-Key: abcd12345'",
      "db:\n  password: ⟦password⟧\n-H 'X-Api-Key: ⟦X-Api-Key⟧'",
    ],
    [":_authToken=abcd12345 DB_PASSWORD='abcd1234&$x'", ":_authToken=⟦_authToken⟧ DB_PASSWORD='⟦DB_PASSWORD⟧'"],
    ["curl -s -u bob:hunter --token abcd12345", "curl -s -u bob:⟦password⟧ --token ⟦token⟧"],
    ['"authorization": "bearer abcdefgh"', '"authorization": "bearer ⟦token⟧"'],
    [`https://${"ab12".repeat(8)}@host/x ssh://git@host`, "https://⟦token⟧@host/x ssh://git@host"],
    [
      "TOKEN=readToken() pg://u:${PASS}@db risk-assessment-of-the-plan",
      "TOKEN=readToken() pg://u:${PASS}@db risk-assessment-of-the-plan",
    ],
  ])("masks %j idempotently", (text, masked) => {
    expect([masker.mask(text), masker.mask(masked)]).toEqual([masked, masked]);
  });

  test.each([
    '"jsonwebtoken": "^9.0.0-beta"',
    "const token = sha256Digest(text);\n  secret: Uint8Array\n  token = base64_text\n",
    '"password": "Needs 8 characters", "key": "abcd12345", max_tokens: 12345678',
    'password: "${DB_PASS_2}" --token --verbose2 --key-file ./keys/id_1 docker run -u 1000:1000',
  ])("leaves %j unchanged", (text) => {
    expect(masker.mask(text)).toBe(text);
  });

  test("masking a stream equals masking the whole text, for any chunk boundaries", () => {
    const random = createSeededRandom(7);
    const fragments = [
      GITHUB_TOKEN,
      PEM_PRIVATE_KEY,
      "nested-token",
      "pg://u:hunter2@db",
      '"token": "abcd12345"',
      "é😀",
      "x".repeat(900),
      "\n",
    ];
    for (let round = 0; round < 20; round++) {
      const bytes = Buffer.from(Array.from({ length: 600 }, () => random.pick(fragments)).join(" "));
      const chunks = [];
      for (let start = 0; start < bytes.length; start += chunks.at(-1).length)
        chunks.push(bytes.subarray(start, start + 1 + random.nextInteger(9000)));
      const streamed = [...masker.maskChunks(chunks)].map(({ text }) => Buffer.from(text));
      expect(Buffer.concat(streamed).toString()).toBe(masker.mask(bytes.toString()));
    }
  });
});

test("a resume passes on the recorded value of a secret, even if the environment has changed", async () => {
  const agents = [
    { id: "make", run: 'echo "$STAGE $DEPLOY_TOKEN"' },
    { id: "use", run: "test -f go && echo {{make.output}} {{api_token}}" },
  ];
  const env = { STAGE: "staging", DEPLOY_TOKEN: "first-token" };
  const project = await createProject({ env, workflows: { w: { variables: [{ name: "api_token" }], agents } } });
  const { id, result } = await project.run({ name: "w", variables: { api_token: "given-token" } });
  expect(result("make").text).toBe("staging ⟦env.DEPLOY_TOKEN⟧\n");
  Object.assign(project.app.env, { STAGE: "production", DEPLOY_TOKEN: "second-token" });
  project.write("go", "");
  await project.restart();
  expect(readRawText((await project.run({ resume: id })).job.outcome)).toBe("staging first-token given-token\n");
  expect(readJournal(project.app.store, id)).not.toMatch(/first-token|given-token/);
});

test("the journal, masked outputs and a saved test contain no credential, and the test passes", async () => {
  const env = { DATABASE_URL: "postgres://u:fakepw12345@db/x", PGPASSWORD: "fakepg12345" };
  const agents = [
    { id: "a", run: `seq 1 2000; echo {{api_token}} $DATABASE_URL $PGPASSWORD; cat token; seq 1 2000` },
    { id: "b", for_each: ["{{api_token}}"], prompt: "Use {{api_token}} and {{env.PGPASSWORD}}." },
    { id: "c", workflow: "inner" },
  ];
  const inner = { variables: [{ name: "db_secret", default: "fakein12345" }], agents: [{ run: "echo {{db_secret}}" }] };
  const workflows = { w: { variables: [{ name: "api_token" }], agents }, inner };
  const project = await createProject({ env, workflows, files: { token: GITHUB_TOKEN }, script: ({ text }) => text });
  const { id, job, views } = await project.run({ name: "w", variables: { api_token: "fakevar12345" } });
  const file = await saveRunAsTest(project.app.directories, {}, job);
  const maskedOutputs = views.map(({ step }) => readMaskedText(step.result)).join();
  for (const text of [readJournal(project.app.store, id), maskedOutputs, readFileSync(file, "utf8")])
    expect(text).not.toMatch(/fake\w+12345|ghp_/);
  expect(maskedOutputs).toContain("⟦api_token⟧ postgres://u:⟦password⟧@db/x ⟦env.PGPASSWORD⟧\n⟦token⟧");
  expect(await runOfflineTest(project.app.directories, file)).toEqual([]);
});

test("the journals of inline steps and background tasks contain no credential", async () => {
  const project = await createProject({ script: ({ text }) => text });
  const { id } = await project.run({ steps: [{ run: `test -f go && echo ${GITHUB_TOKEN}` }] });
  project.write("go", "");
  expect(readRawText((await project.run({ resume: id })).job.outcome)).toBe(`${GITHUB_TOKEN}\n`);
  const { job } = await startBackgroundTask(project.app, project.caller, {
    prompt: `Push to the remote that I named, with ${GITHUB_TOKEN}`,
    agent: "explore",
  });
  await job.done;
  expect(readJournal(project.app.store, id) + readJournal(project.app.store, job.id)).not.toContain("ghp_");
});

test("a prompt that is rendered for a model has credentials masked, even after a filter", async () => {
  const files = { ".opencode/opun/promptgarden/p.md": "{{env.STAGE}} {{env.API_TOKEN | upper}} {{env.DB}}" };
  const project = await createProject({ files, env: { STAGE: "staging", API_TOKEN: "abcdefgh", DB: "pg://u:pw@db" } });
  const { text } = await browseLibrary(project.app, project.caller, { name: "p", variables: {} });
  expect(text).toBe("staging ⟦ENV.API_TOKEN⟧ pg://u:⟦password⟧@db");
});
