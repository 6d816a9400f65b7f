#!/usr/bin/env python
"""`footsies play`, as a script. It takes the same arguments."""

from experimentation import cli, play

if __name__ == "__main__":
    cli.run(play.main)
