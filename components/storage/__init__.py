"""Run directories, agent aliases and the record of trusted code."""
