name: follow-up
description: Take a pull request through its review comments, failed checks and conflicts until it can merge

variables:
  - name: target
    description: A pull request's number or URL, or a branch, and then any note. By default the current branch
    rest: true
  - name: note
    description: What else to change
  - name: push
    description: Push the fixes and answer the comments without asking
    type: boolean
    default: false
  - name: watch
    description: Wait for checks and reviews, and go on for up to three rounds
    type: boolean
    default: false
  - name: trust
    description: Accounts without write access whose comments count, such as a review bot
    type: array
  - name: base
    description: The branch to update from, if there is no pull request
  - name: test_command
    description: The command that runs the tests
    required: true
    detect: test_command

settings:
  deny_commands: ["git push*", "git -* push*", "gh *"]

steps:
  - id: find
    uses: find-follow-up-target
    with: { request: "{{target}}", note: "{{note}}", base: "{{base}}" }

  # The fourth round only reports where the first three have left the pull request. A round that the user stops has no data.
  - id: rounds
    workflow: parts/follow-up-round
    variables:
      subject: "{{find.data}}"
      progress: "{{rounds.data}}"
    repeat: { until: "rounds.data.isDone ?? true", max: 4 }
