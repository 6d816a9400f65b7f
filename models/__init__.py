"""Networks, and the agents that play with them. Nothing here needs Ray."""
