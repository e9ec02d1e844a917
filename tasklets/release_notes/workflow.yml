#   graph-nerve run release_notes -D RANGE=v1.2..HEAD -D VERSION=1.3
name: release_notes
description: Write release notes from the git log.

tasks:
  collect:
  write:
    store_to: NOTES

report: |
  # $VERSION||Unreleased

  $NOTES
