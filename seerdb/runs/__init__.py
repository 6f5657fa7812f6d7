"""From a command to a run that is ready to go: named, identified, and checked against what is stored."""
