runners: null          # Ray actors that sample; 0 samples in this process; null is chosen from the hardware
learners: 0            # Ray actors that learn together; 0 learns in this process
evaluation_runners: 0  # Ray actors that evaluate in parallel; 0 pauses training to evaluate
threads: null          # for each learner, at most; null is the free cores, up to 4
device: auto           # a GPU for each learner where there are any; or cpu, or cuda
address: null          # a Ray cluster's HOST:PORT, or auto; null is this machine alone
