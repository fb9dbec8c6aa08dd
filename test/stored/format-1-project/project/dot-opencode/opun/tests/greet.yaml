# An offline test, run by "opun test".
# What a step gives: answer, exit_code, data, approved, reply. To make it fail, add "fail: <cause>".
# What is checked: outcome, and each step's state, agent, prompt, run, verify, question and hooks.
workflow: greet
variables:
  api_token: made-up-token-2
env:
  REGION: <env.REGION>
outcome: completed
steps:
  - step: unused
    state: skipped
  - step: say
    state: completed
    run: echo "hello $STAGE" '{{env.REGION}}' made-up-token-2
    answer: |
      hello <env.STAGE> <env.REGION> made-up-token-2
  - step: again
    state: completed
    run: echo 'hello <env.STAGE> <env.REGION> made-up-token-2'
    answer: |
      hello <env.STAGE> <env.REGION> made-up-token-2
