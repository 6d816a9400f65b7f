name: lstm
hidden: [128, 128]
memory: 64       # LSTM units
conv: []               # the channels of the convolutions that read any images
scorer: []             # in a game that describes its actions, the layers that score each
mirror: true           # in a game whose sides are mirror images, see both as the same one
magnify: true          # see finely what the game says is decisive, such as the distance
pending_actions: true  # in a game that delays actions, see those that are still on their way
precision: auto  # bf16 where the CPU or GPU has it, else fp32
