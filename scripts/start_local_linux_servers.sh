#!/bin/sh
# Usage: start_local_linux_servers.sh TRAIN EVAL [--backend unity]
# Starts game servers in the background, and prints the command that trains on them.
PATH="$(dirname "$0")/../.venv/bin:$PATH"
exec footsies pool start --platform linux "$@"
