"""The trainer's parts: RLlib runner, learner and algorithm, matches and the module repository."""

import os

from footsiesgym.utils.paths import check_not_shadowed

check_not_shadowed()

# Ray starts its processes by fork and exec. Once a game server has been called, gRPC would restart
# its threads in between, and they now and then abort the child. gRPC reads this at its first call.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
