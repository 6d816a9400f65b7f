"""Env runners, rollout collectors and the rollout buffer."""
