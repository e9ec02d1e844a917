# Goes through the working folder's files, however many there are, and changes none.
#   graph-nerve run audit -P 'Which services in conf/ have debugging on?'
system_prompt: You audit the files of a folder, one at a time, and report what you find.

prompt: Audit the files in this folder for mistakes and unsafe settings.

using: [goal, planning, memory, task]
limits: {steps: 1000}

guidance:
  - First list the files. Set your goal to what you must check, and add a plan step for each folder or group of files.
  - Read each file once. Mark a plan step done when you have read all of its files.
  - Save each finding at once as a memory, with the file's path as its key. Save nothing for a sound file.
  - At the end, report every finding with its path, and name any file that you could not read.

tool_box:
  - name: Files
    tools:
      - name: find_files
        alias: filesystem.find_files
      - name: read_file
        alias: filesystem.read_file
      - name: search_files
        alias: filesystem.search_files
