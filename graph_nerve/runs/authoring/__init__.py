"""What an author does without running a tasklet: checking, listing actions, indexing."""
