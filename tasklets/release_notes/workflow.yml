#   graph-nerve run release_notes -D RANGE=v1.2..HEAD -D VERSION=1.3
name: release_notes
description: Write release notes from the git log.

tasks:
  collect:
    tool: $GRAPH_NERVE_PYTHON commits.py $PWD $REPO||. $RANGE||HEAD
    read_only: true
    store_to: COMMITS
  write:
    store_to: NOTES

report: |
  # $VERSION||Unreleased

  $NOTES
