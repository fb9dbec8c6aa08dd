name: review-diff
description: Review each changed file on its own, then rank the findings
# opun run review-diff                          uncommitted changes to tracked files
# opun run review-diff --base main --changed    a branch; later runs review only the files that you edit

variables:
  - name: base
    description: The commit or branch that the change started from
    default: HEAD

agents:
  # The base may have moved on since, and what it has gained is not part of this change.
  - id: start
    run: git merge-base --end-of-options {{base}} HEAD

  - id: files
    run: git -c core.quotepath=off diff --name-only --relative --no-renames {{start.output}} --

  - id: diffs
    for_each: files.output
    run: git --literal-pathspecs diff --no-color --no-ext-diff --relative {{start.output}} -- {{item}}

  - id: review
    subagent: oracle
    for_each: diffs.data
    prompt: |
      Review this change to one file. Read the code around it where the diff does not tell you enough.

      Report only what would hurt a user or a maintainer: wrong results, lost data, security holes, unhandled
      failures and missing tests. For each, give the line, an input that shows it, and the fix. Skip matters of taste.
      Start with the file's path, and say "No findings" if there are none.

      {{item}}

  - id: report
    subagent: oracle
    condition: review.data.length > 0
    prompt: |
      {{review.data}}

      Those are reviews of the files of one change, each written without seeing the others. Merge the findings that
      have one cause, drop those that another file's change answers, and list the rest with the worst first.
      End with one line: "Ready to merge", or what must be fixed first.
