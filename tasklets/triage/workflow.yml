#   graph-nerve run triage
#   graph-nerve run triage -D TICKETS=my-tickets.csv     # with a column named text
name: triage
description: Sort support tickets, page someone about the urgent ones, and write a digest.

tasks:
  tickets:
    tool: $GRAPH_NERVE_PYTHON tickets.py $PWD $TICKETS||
    read_only: true

  sort:
    for_each: tickets
    max_parallel: 4
    with: {TICKET: item.text}

  page:
    if: sort | selectattr('urgent')
    with: {URGENT: "sort | selectattr('urgent') | map(attribute='topic') | join('; ')"}
    tool: [echo, "Paged the engineer on call about: $URGENT"]
    confirm: true
    store_to: PAGED

  digest:
    needs: [sort]
    with:
      TOPICS: "sort | map(attribute='topic') | join('; ')"
      WORDS: "[25, 15, 10][round - 1]"
    until: digest | length <= 280
    max_rounds: 3
    store_to: DIGEST

report: |
  $DIGEST

  $PAGED||
