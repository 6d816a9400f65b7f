#!/bin/sh
# Stops the servers that the start scripts started, and no others.
PATH="$(dirname "$0")/../.venv/bin:$PATH"
exec footsies pool stop "$@"
