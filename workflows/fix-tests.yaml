name: fix-tests
description: Make the failing tests pass, or say what still fails and why

variables:
  - name: test_command
    description: The command that runs the tests
    required: true
    detect: test_command
  - name: note
    description: Anything that the agent should know
    rest: true

steps:
  - id: before
    name: tests before
    uses: run-tests

  # The work reaches your files only once the tests pass.
  - id: fix
    condition: "!before.data.passed"
    isolate: true
    model: fast
    escalate: strong
    prompt: |
      `{{test_command}}` fails. Make it pass.

      - Find the cause of each failure, and fix it with the smallest change that is right.
      - Change a test only if it is the test that is wrong. Never skip, delete or weaken one, and never special-case its input.
      - If a failure cannot be fixed in this repository, because a service, a program or a secret is missing, leave it and say so.

      End with what was wrong and what you changed, in a few lines.

      {{#if note}}
      The user says: {{note}}

      {{/if}}
      <failures>
      {{before.output}}
      </failures>
    # "@checks" keeps every test running. The command reuses its run, and tolerates no failure from before.
    verify: ["@checks", "sh -c {{test_command}}"]
    max_attempts: 6
    settings:
      stop_when_stuck: true
    on_failure:
      - type: log
        message: None of the attempt is in your files.

  - id: report
    text: |
      {{#if before.data.passed}}
      Nothing to do: {{test_command}} passes.
      {{else}}
      {{test_command}} passes now.

      {{fix.output}}

      {{#if fix.files}}
      Changed, not committed: {{fix.files | join: ", "}}
      {{else}}
      No file was changed, so the failure may come and go.
      {{/if}}
      {{fix.evidence}}
      {{/if}}
