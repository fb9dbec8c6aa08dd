name: update-docs
description: Find the pages that a change has made wrong, and correct each
# opun run update-docs --base v1.4.0

variables:
  - name: base
    description: The commit, tag or branch at which the docs were last right
    default: HEAD

agents:
  - id: diff
    run: git diff --no-color --no-ext-diff --relative {{base}} -- . ':!*.md' ':!*.lock' ':!*-lock.*'
    output: change.diff

  - id: stale
    subagent: explore
    prompt: |
      {{diff.output}} is a change to this project's code. Search the README and the docs for all that it makes wrong or
      incomplete: names, options, defaults, examples and limits. List each such page once, with what must change in it.
      List none if no reader of the docs could notice the change.
    condition: diff.output != ''
    output_schema:
      type: object
      required: [pages]
      properties:
        pages:
          type: array
          items:
            type: object
            required: [path, change]
            properties:
              path: { type: string }
              change: { type: string }

  - id: update
    condition: stale.success
    for_each: stale.data.pages
    prompt: |
      Update {{item.path}}: {{item.change}}

      Check each fact against the code first. Keep the page's voice and layout, describe the present and not the
      change, and edit no other file. End with one line on what you changed.
