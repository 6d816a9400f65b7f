"""Footsies as a game server: the protocol, its services and clients, and pools of servers."""
