system_prompt: You write short digests for a support team.
prompt: "Sum up what today's open tickets ask for, in one sentence of at most $WORDS words. Their topics are: $TOPICS"
using: []
