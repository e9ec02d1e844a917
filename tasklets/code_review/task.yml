# Reviews a branch, with its uncommitted work. A judge checks each finding before it is reported.
#   graph-nerve run code_review -G ollama://qwen3 -J openai://gpt-6-luna
system_prompt: You review code changes. You care about bugs, not about style.

start_with: read_changes
prompt: >
  Review these changes and report the bugs that they bring in.
  If there are none, give no findings.

using: [task]
ends_on: text
env:
  # Not cwd: the actions refuse credential files themselves, so no call need wait for approval.
  WORKING_FOLDER: $PWD
  REPO: $REPO||.
  BASE: $BASE||

guidance:
  - Where the diff is not enough, read the code around it and its callers.
  - Have each suspected bug checked. Report only those that are confirmed.
  - In the summary, name each changed file that is not shown.
  - If you can't review the changes, give up. No findings would pass them as sound.

tool_box:
  - name: Review
    tools:
      - name: read_changes
        python: repository.py:read_changes
        read_only: true
        hidden: true
        max_shown_output: 1000
      - name: read_file
        python: repository.py:read_file
        read_only: true
      - name: search_files
        python: repository.py:search_files
        read_only: true
      - name: check_finding
        description: Asks a second reviewer whether a suspected bug is real.
        example_payload: The file and line, the code itself, and what goes wrong.
        judge: judge.yml

output:
  type: object
  properties:
    summary: {type: string, description: The verdict in a sentence or two.}
    findings:
      type: array
      items:
        type: object
        properties:
          file: {type: string, description: The path from the repository's root.}
          line: {type: integer, minimum: 1, description: The line in the changed file.}
          severity:
            enum: [low, medium, high]
            description: >-
              high: a security hole, lost data, or a failure in ordinary use.
              medium: a failure in rarer cases. low: little harm.
          message: {type: string, description: What goes wrong and when.}
        required: [file, line, severity, message]
        additionalProperties: false
  required: [summary, findings]
  additionalProperties: false
