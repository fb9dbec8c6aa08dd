name: fix-tests
description: Run the tests and, if they fail, fix the code until they pass
# opun run fix-tests --test_command "cargo test"

variables:
  - name: test_command
    description: The command that runs the tests
    default: npm test

agents:
  - id: test
    run: sh -c {{test_command}}
    settings:
      continue_on_error: true

  # The work is merged into your files only once the tests pass.
  - id: fix
    condition: test.failed
    isolate: true
    prompt: |
      `{{test_command}}` fails. Find the cause of each failure and fix it with the smallest change that is right.
      Change a test only if it is the test that is wrong, and never skip, delete or weaken one.
      End with what was wrong and what you changed.

      {{test.output}}
    verify: sh -c {{test_command}}
    max_attempts: 5
