system_prompt: You sort support tickets.
prompt: |
  Give this ticket's topic in three words, and say whether it is urgent.
  A ticket is urgent only if a service is down or data is being lost.

  $TICKET

# Every ticket can be sorted, so the model is not offered task_impossible.
using: []
tool_box:
  - tools:
      - name: task_complete
        description: Files the ticket.
        alias: task.task_complete

output:
  type: object
  properties:
    topic: {type: string}
    urgent: {type: boolean}
  required: [topic, urgent]
