# For a custom torch module.
name: null
kwargs: {}       # for its constructor, after the observation space
memory: 0        # LSTM units after the module; 0 is no LSTM
scorer: []
mirror: false
magnify: false
pending_actions: false
precision: auto  # bf16 where the CPU or GPU supports it, else fp32
