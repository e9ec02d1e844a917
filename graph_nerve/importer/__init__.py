"""Converting Nerve 1.x agents and workflows. It parses their code and templates, and runs none."""
