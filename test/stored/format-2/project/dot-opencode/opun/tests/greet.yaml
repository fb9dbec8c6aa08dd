# An offline test, run by "opun test".
# What a step gives: answer, exit_code, data, approved, reply. To make it fail, add "fail: <cause>".
# What is checked: outcome, and each step's state, agent, prompt, run, verify, question and hooks.
workflow: greet
variables:
  api_token: <api_token>
env:
  REGION: <env.REGION>
outcome: completed
steps:
  - step: unused
    state: skipped
  - step: say
    state: completed
    run: echo "hello $STAGE" '{{env.REGION}}' '<api_token>'
    answer: |
      hello staging eu-north-9 <api_token>
  - step: again
    state: completed
    run: echo 'hello staging eu-north-9 <api_token>'
    answer: |
      hello staging eu-north-9 <api_token>
