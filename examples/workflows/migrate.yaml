name: migrate
description: Make one change in every file that needs it, each in its own worktree and checked before it is merged
# A short version of the built-in /migrate, which also writes a script and asks for approval.
# opun run migrate --pattern 'oldLog\(' --change 'Call log.info from src/log.ts in place of oldLog.' \
#   --check 'npx eslint "$1"' --test_command 'npm test'

variables:
  - name: pattern
    description: An extended regular expression that matches the old code, and none of the new
    required: true
  - name: change
    description: What to do in each file
    required: true
  - name: check
    description: A command that must pass for each file, which it gets as $1
    required: true
  - name: paths
    description: Where to look, as a git pathspec
    default: .
  - name: test_command
    description: A command to run once, when all the files are merged

settings:
  max_concurrent: 8

agents:
  - id: find
    uses: grep-files
    with: { pattern: "{{pattern}}", paths: "{{paths}}" }

  # If the files share no edit, such as a line in a common index, add "batch: auto": it costs much less.
  - id: port
    for_each: find.data.files
    isolate: true
    prompt: |
      Migrate {{item}}: {{change}}

      Other agents are migrating the other files right now, so touch another file only if this one cannot work
      without it. Keep the behaviour as it is, and do not commit. End with one line on what you changed.
    verify: |
      if grep -snE -e {{pattern}} -- {{item}}; then echo "Those lines still have the old code."; exit 1; fi
      sh -c {{check}} sh {{item}}
    settings:
      # A merge conflict goes back to the agent that met it.
      retry_count: 2

  - id: test
    condition: test_command
    run: sh -c {{test_command}}
