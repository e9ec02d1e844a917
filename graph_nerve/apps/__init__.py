"""Applications built on runs: evaluations, the HTML report, Studio and the worker."""
