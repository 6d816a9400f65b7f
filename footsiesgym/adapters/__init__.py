"""Any `BatchGame` as a PettingZoo, Gymnasium or RLlib env."""
