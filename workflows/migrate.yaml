name: migrate
description: Make one change across many files, with a script where one will do. It shows a pilot and a forecast first

variables:
  - name: change
    description: What to change
    required: true
    rest: true
  - name: pattern
    description: An extended regular expression that matches the old code, and none of the new. Without it, an agent finds the files
  - name: paths
    description: Where to look, as a git pathspec
    default: .
  - name: check
    description: A command that must pass for each file, which it gets as $1
  - name: test_command
    description: The command that runs the tests
    required: true
    detect: test_command

settings:
  # Nothing reaches your files before the end, so a no leaves them as they are.
  land: merge

steps:
  - id: grep
    condition: pattern
    uses: grep-files
    with: { pattern: "{{pattern}}", paths: "{{paths}}" }

  - id: find
    name: find the files, and write a script
    condition: "!pattern || grep.data.files.length > 0"
    files: ["{{grep.data.examples}}"]
    variables:
      script_rules: &script-rules >-
        The script starts with a #! line (node, python3 or sh), gets one file's path as its argument, and edits that file in
        place. Keep it short: handle the common forms exactly, and exit with 1 on any other, which an agent then does.
        It is run and checked for you. Leave it empty if most files need judgement.
    prompt: |
      Plan this change to many files. Use as few calls as you can.

      <change>
      {{change}}
      </change>

      {{#if pattern}}
      It applies to {{grep.data.files.length}} files, which match `{{pattern}}`. Leave "files" empty. These are the forms of their lines:
      {{grep.data.lines}}
      {{else}}
      Find every file under {{paths}} that it applies to, and give their relative paths as "files", two typical ones first.
      Search for each spelling, and leave out vendored and generated files, and those that are done already.
      As "old_code", give an extended regular expression that matches a line of the old code and none of the new, if there is one.
      {{/if}}

      Write a "script" that makes the change. {{script_rules}}
      If something must exist first, such as a helper that all files will use, describe it exactly as "groundwork".
    output_schema:
      type: object
      properties:
        files: { type: array, items: { type: string } }
        old_code: { type: string, default: "" }
        script: { type: string, default: "" }
        groundwork: { type: string }
      required: [files, groundwork]
    settings:
      tools: [read, grep, glob]

  - id: groundwork
    condition: find.success && find.data.groundwork && (pattern || find.data.files.length > 0)
    model: strong
    prompt: |
      Many files are about to get this change:
      <change>
      {{change}}
      </change>

      Change none of them yet. Only add what they will need, and keep the old way working: {{find.data.groundwork}}
      The tests are run for you later.

  - id: trial
    name: try the script
    condition: find.success
    uses: try-script
    with:
      files: "{{or grep.data.files find.data.files}}"
      script: "{{find.data.script}}"
      pattern: &old-code "{{or pattern find.data.old_code}}"
      check: "{{check}}"

  - id: first
    name: the first two
    condition: trial.success && trial.data.done.length == 0
    for_each: trial.data.sample
    batch: 2
    isolate: true
    model: fast
    escalate: strong
    prompt: &task |
      Make this change in one file. Others are changing the other files, so touch another only if yours cannot work
      without it. Keep the behaviour as it is, unless the change says otherwise. If your file does not need the change,
      leave it. The tests are run for you. Answer in a few words.

      <change>
      {{change}}
      </change>
      {{#if example}}

      {{example}}
      {{/if}}
      {{#if note}}

      The user read the first edits and said: {{note}}
      {{/if}}

      Your file: {{item}}
    variables: &pilot-variables
      example: "{{#if groundwork.success}}This is in place already: {{find.data.groundwork}}{{/if}}"
      note: ""
    verify:
      - &file-check |
        {{#if pattern}}if grep -snE -e {{pattern}} -- {{item}}; then echo "Those lines still have the old code."; exit 1; fi{{/if}}
        {{#if check}}sh -c {{check}} sh {{item}}{{else}}true{{/if}}
      - "@checks"

  # The script's pilot has passed the tests. These show how agents do the files that it cannot, and what they cost.
  - id: irregular
    name: the first irregular files
    condition: trial.success && trial.data.done.length > 0
    for_each: trial.data.sample
    batch: 2
    isolate: true
    model: fast
    escalate: strong
    prompt: *task
    variables: *pilot-variables
    verify: *file-check
    settings: &skip-failures
      continue_on_error: true

  - id: forecast
    condition: trial.success
    uses: forecast-migration
    with: { trial: "{{trial.data}}", steps: [first, irregular] }

  - id: go-on
    condition: trial.success && trial.data.left.length > 0
    on_no: stop
    approve: |
      Change the other files in the same way? A note with your approval applies to all of them.
      {{forecast.output}}

      {{forecast.data.diff}}
      {{#if trial.data.scripted}}
      The script:
      {{find.data.script}}

      {{/if}}
      Left:
      {{trial.data.left | join: "\n"}}

  - id: rewrite
    name: correct the script
    condition: go-on.success && find.data.script && (trial.data.problem || go-on.output != "Approved.")
    variables:
      script_rules: *script-rules
      note: &note '{{#if (ne go-on.output "Approved.")}}{{go-on.output}}{{/if}}'
    prompt: |
      Correct this script, so that it makes the change and reproduces the approved edits exactly. {{script_rules}}

      <change>
      {{change}}
      </change>
      <script>
      {{find.data.script}}
      </script>
      {{trial.data.problem}}
      <approved_edits>
      {{forecast.data.diff}}</approved_edits>
      {{#if note}}
      The user read those and said this about the other files: {{note}}
      {{/if}}
    output_schema: { type: object, properties: { script: { type: string } }, required: [script] }
    settings:
      tools: [read, grep, glob]
      continue_on_error: true

  - id: script
    name: run the script
    condition: go-on.success
    uses: apply-script
    with:
      files: "{{trial.data.left}}"
      pilot: "{{or trial.data.done trial.data.sample}}"
      script: '{{#if rewrite.skipped}}{{find.data.script}}{{else}}{{rewrite.data.script | default: ""}}{{/if}}'
      pattern: *old-code
      check: "{{check}}"

  - id: rest
    name: the rest
    for_each: script.data.left
    batch: auto
    isolate: true
    model: fast
    escalate: strong
    prompt: *task
    variables:
      example: "Follow these edits, which are in place already (indentation is not shown):\n{{forecast.data.example}}"
      note: *note
    verify: *file-check
    settings: *skip-failures

  - id: after
    name: test them together
    condition: trial.success
    run: "true"
    verify: "@checks"
    settings: *skip-failures

  - id: bisect
    name: undo the files that break a check
    condition: after.failed
    uses: undo-breaking-files
    with: { keep: "{{forecast.data.files}}" }
    verify: "@checks"

  - id: again
    name: do those again
    condition: trial.data.left.includes(item)
    for_each: bisect.data.undone
    isolate: true
    model: strong
    prompt: *task
    variables:
      example: "Follow these edits:\n{{forecast.data.example}}\nThe first try at your file was undone, since {{bisect.data.cause}}"
      note: *note
    verify: [*file-check, "@checks"]
    settings: *skip-failures

  - id: report
    uses: report-migration
    with:
      run: "{{run_id}}"
      stages:
        - files: "{{trial.data.sample}}"
          results: "{{or first.data irregular.data}}"
          changed: "{{forecast.data.files}}"
        - changed: "{{script.data.done}}"
        - files: "{{script.data.left}}"
          results: "{{rest.data}}"
          changed: "{{rest.files}}"
          undone: "{{bisect.data.undone}}"
        - files: "{{bisect.data.undone}}"
          results: "{{again.data}}"
          changed: "{{again.files}}"
      notes: ["{{script.output}}", "{{or again.evidence bisect.evidence after.evidence}}"]
