# Finds what went wrong in a log, and answers with data.
#   graph-nerve run log_investigator -D LOG=/var/log/app.log --json
system_prompt: You investigate incidents from their logs.

prompt: Find the first failure in the log, and its cause.

using: [task]

guidance:
  - Quote your evidence exactly as the log has it.

tool_box:
  - name: Log
    tools:
      - name: find_errors
        description: Shows the first errors of the log, each with the lines before it.
        tool: >
          sh -c 'cd "$0" && grep -n -i -m 10 -B 2 -E "error|fatal|panic|exception" -- "$1"
          || { test $? = 1 && echo "The log has no errors."; }' $PWD $LOG
        read_only: true
      - name: search_log
        description: Shows the lines of the log that hold a text.
        args:
          text: {type: string, description: The text to look for.}
          most: {type: integer, description: How many lines to show., default: 20}
        tool: >
          sh -c 'cd "$0" && grep -n -i -F -m "$2" -e "$3" -- "$1"
          || { test $? = 1 && echo "No line has that."; }'
          $PWD $LOG $ATTRIBUTES.most $ATTRIBUTES.text
        read_only: true

output:
  type: object
  properties:
    evidence: {type: string, description: The line that shows the failure.}
    cause: {type: string}
    severity: {enum: [none, low, high]}
  required: [evidence, cause, severity]
  additionalProperties: false
