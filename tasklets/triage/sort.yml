system_prompt: You sort support tickets.
prompt: |
  Give this ticket's topic in three words, and say whether it is urgent.
  A ticket is urgent only if a service is down or data is being lost.

  $TICKET
using: [task]

output:
  type: object
  properties:
    topic: {type: string}
    urgent: {type: boolean}
  required: [topic, urgent]
