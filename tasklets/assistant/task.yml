# graph-nerve chat
# graph-nerve chat -D SKILLS=~/skills
description: A general assistant for the files of the working folder, and the default of `chat`.
system_prompt: You are a helpful assistant. Be brief.

using: [filesystem, shell, user, memory, task]
context_files: [AGENTS.md]
skills: $SKILLS||
compaction: summary
