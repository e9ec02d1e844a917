# graph-nerve chat
description: A general assistant, and the default of `chat`.
system_prompt: You are a helpful assistant. Be brief.

using: [memory, user, task]
compaction: summary
