name: mlp
hidden: [128, 128]
conv: []               # output channels of the convolutions for image observations
scorer: []             # layer widths of the action scoring head, in a game with action features
mirror: true           # in a symmetric game, mirror observations so that both sides look the same
magnify: true          # add fine bins of the features that the game marks, such as the distance
pending_actions: true  # in a game with an action delay, observe the queued actions
precision: auto  # bf16 where the CPU or GPU supports it, else fp32
