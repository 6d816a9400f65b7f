"""python -m testing.support.ray_node CPUS [HEAD]: a loopback Ray node, until stdin closes."""

import sys

import ray
from ray._private.node import Node
from ray._private.parameter import RayParams

from components.ray_internals import loopback_only, start_ray

OBJECT_STORE_BYTES = 200_000_000

if __name__ == "__main__":
    cpu_count, head = int(sys.argv[1]), sys.argv[2:]
    if head:
        parameters = RayParams(
            gcs_address=head[0],
            num_cpus=cpu_count,
            object_store_memory=OBJECT_STORE_BYTES,
            node_manager_port=0,
            min_worker_port=0,
            max_worker_port=0,
            dashboard_agent_listen_port=0,
            include_log_monitor=False,
        )
        with loopback_only():
            node = Node(parameters, head=False)
        print(node.node_id, flush=True)
    else:
        start_ray(num_cpus=cpu_count, object_store_memory=OBJECT_STORE_BYTES)
        print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
