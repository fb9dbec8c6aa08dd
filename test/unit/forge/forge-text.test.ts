import { expect, test } from "bun:test";
import { createPullRequestBody } from "../../../src/forge/pull-request-body";
import { parseIssueReference, parseRemoteUrl } from "../../../src/forge/urls";

test.each([
  ["https://github.com/shop/cart", false],
  ["https://user:token@GitHub.com/shop/cart.git/", false],
  ["git@github.com:shop/cart.git", true],
  ["ssh://git@github.com:22/shop/cart.git", true],
])("parseRemoteUrl reads %s", (url, isSsh) => {
  expect(parseRemoteUrl(url)).toEqual({ host: "github.com", owner: "shop", name: "cart", isSsh });
});

test.each(["../shop/cart.git", "/srv/shop/cart", "repos/shop/cart", "C:/shop/cart", "file://host/shop/cart"])(
  "parseRemoteUrl finds no repository in %s",
  (url) => expect(parseRemoteUrl(url)).toBeUndefined(),
);

test("parseIssueReference reads numbers and URLs, and no sentence", () => {
  const texts = [
    "12",
    "#12",
    "https://github.com/a/b/pull/12/files",
    "https://github.com/a/b/issues/12#top",
    "12 bugs",
  ];
  expect(texts.map((text) => parseIssueReference(text)?.number)).toEqual([12, 12, 12, 12, undefined]);
});

test("createPullRequestBody puts its text around a template without matching headings", () => {
  const text = { summary: "Costs $& less.", evidence: "Passes.", issue: "#3", taskKey: "k" };
  expect(createPullRequestBody("- [ ] I signed the CLA", text).split("\n\n")).toEqual([
    "Costs $& less.",
    "- [ ] I signed the CLA",
    "<!-- opun:evidence -->\nPasses.\n<!-- /opun:evidence -->",
    "Closes #3",
    "<!-- opun:task k -->",
  ]);
});
