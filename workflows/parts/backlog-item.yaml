name: backlog-item
description: Builds the next item of one of /backlog's stacks. It records a failure, and does not fail itself

variables:
  - { name: stack, type: array, required: true }
  - { name: progress, type: object }
  - { name: root, type: object, required: true }
  - { name: note, default: "" }
  - { name: pr, type: boolean, default: false }
  - { name: budget, type: number, required: true }
  - { name: test_command, required: true, detect: test_command }

steps:
  - id: next
    uses: get-next-stack-item
    with: { items: "{{stack}}", progress: "{{progress}}" }

  - id: build
    condition: "!next.data.missingDependency"
    workflow: parts/build-plan
    variables:
      task: "{{next.data.item.text}}"
      plan: "{{next.data.item.plan}}"
      branch: "{{next.data.item.branch}}"
      base: &start "{{#if next.data.parent}}{{next.data.parent}}{{else}}{{root.commit}}{{/if}}"
    max_run_cost: "{{#if budget}}{{budget}}{{/if}}"
    settings: { continue_on_error: true }

  - id: pull-request
    condition: pr && build.success && build.data.branch
    uses: open-pull-request
    with:
      branch: "{{build.data.branch}}"
      base: "{{#if next.data.parent}}{{next.data.parent}}{{else}}{{root.name}}{{/if}}"
      start: *start
      title: "{{next.data.item.plan.title}}"
      summary: "{{build.data.summary}}"
      evidence: "{{build.data.evidence}}"
      task: "{{next.data.item.task}}"
    settings: { continue_on_error: true }

  - id: record
    uses: record-stack-item
    with:
      items: "{{stack}}"
      progress: "{{progress}}"
      next: "{{next.data}}"
      build: "{{build.data | default: null}}"
      pull_request: "{{pull-request.data | default: null}}"
      build_error: "{{build.error}}"
      pull_request_error: "{{pull-request.error}}"
      cost: "{{build.cost}}"
