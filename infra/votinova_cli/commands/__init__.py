"""The commands' options and help. Each imports its work when it runs, to keep `--help` quick."""
