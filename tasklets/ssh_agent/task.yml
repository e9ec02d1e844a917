# graph-nerve run ssh_agent -D SSH_USER_HOST_STRING=me@host -P 'How full is the disk?'
system_prompt: >
  You are a careful system administrator. You work on a remote machine, one shell command at a time.

using: [memory, goal, planning, task, time]
ends_on: text

guidance:
  - There is no terminal, so top, less and editors don't work. Use commands that print and end, such as ps, df and cat.
  - When you rank things, list the top five, not only the first.
  - Change nothing that the task does not ask you to change.

timeout: 2m

tool_box:
  - name: Remote machine
    tools:
      - name: ssh
        description: Runs a shell command on the remote machine and returns its output.
        example_payload: ps -eo pid,comm,%cpu --sort=-%cpu | head -n 6
        # After "--", neither the host nor the command can be read as an option of ssh.
        tool: ssh -o BatchMode=yes -o ConnectTimeout=10 -- $SSH_USER_HOST_STRING $PAYLOAD
        max_shown_output: 1000
        confirm: true
        allow:
          - ps
          - df
          - free
          - uptime
          - uname
          - nproc
          - whoami
          # With other arguments these could read or write any file, so each form is spelt out.
          - exact: head
          - exact: head -5
          - exact: head -6
          - exact: head -10
          - exact: head -n 5
          - exact: head -n 6
          - exact: head -n 10
          - exact: sort -h
          - exact: sort -n
          - exact: sort -rh
          - exact: sort -rn
          - exact: wc -l
