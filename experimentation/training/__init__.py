"""The preparation and execution of runs, sweeps and their trials."""
