"""Live matches, replays, OpenEnv services and the agent catalog."""
