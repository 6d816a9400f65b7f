# Against a fixed list of agents.
name: matchups
scripted_share: 0.0
opponents: {}  # agents and their weights, such as {self: 2, other-run@3: 1, random: 0.5}
