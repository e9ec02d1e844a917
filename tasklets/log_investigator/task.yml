# Finds what went wrong in a log, and answers with data.
#   graph-nerve run log_investigator -D LOG=/var/log/app.log --json
system_prompt: You investigate incidents from their logs.

start_with: find_errors
prompt: Find the first failure in the log, and its cause.

using: [task]
env:
  LOG: $LOG

guidance:
  - Quote your evidence exactly as the log has it.

tool_box:
  - name: Log
    tools:
      - name: find_errors
        python: log.py:find_errors
        cwd: $PWD
        read_only: true
      - name: search_log
        python: log.py:search_log
        cwd: $PWD
        read_only: true

output:
  type: object
  properties:
    evidence: {type: string, description: The line that shows the failure.}
    cause: {type: string}
    severity: {enum: [none, low, high]}
  required: [evidence, cause, severity]
  additionalProperties: false
