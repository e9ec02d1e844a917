"""How tasklets, graphs and runs show in Jupyter: HTML with no script and no network."""
