"""Best responses, exploitability and comparisons of recipes."""
