system_prompt: You gather the history of a git repository.
prompt: Read the git log.
using: []

tool_box:
  - name: Git
    tools:
      - name: git_log
        description: Reads the subjects of the release's commits.
        tool: >
          git -C $PWD -C $REPO||. log --no-merges --max-count=200 '--format=- %s'
          --end-of-options $RANGE||HEAD --
        read_only: true
        store_to: COMMITS
        complete_task: true
