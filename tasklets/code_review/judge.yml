system_prompt: You are a sceptical second reviewer. You judge by the code, not by the claim.

prompt: |
  A reviewer suspects a bug:

  $STDIN

  Read the code that it concerns. Finish with "confirmed" or "rejected", and one sentence that says why.

using: [task]
ends_on: text
env:
  WORKING_FOLDER: $PWD
  REPO: $REPO||.

tool_box:
  - name: Repository
    tools:
      - name: read_file
        python: repository.py:read_file
        read_only: true
      - name: search_files
        python: repository.py:search_files
        read_only: true
