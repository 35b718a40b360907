"""A node's trainers share one copy of a graph partition, however small /dev/shm is.

nearwire run -n 4 python graph_partition.py
"""

import numpy as np

import nearwire

NODES, DEGREE = 2_000_000, 16

with nearwire.Job.from_env() as job:
    key = None
    if job.rank == 0:
        edges = np.random.default_rng(0).integers(NODES, size=(NODES, DEGREE), dtype=np.int32)
        region = job.endpoint.create_region(edges, "frozen")
        key = region.key
        del edges
    partition = job.endpoint.open_region(job.peers[0], job.group.broadcast_object(key))
    neighbours = partition.array(np.int32, (NODES, DEGREE))

    # Each trainer samples two hops from seeds of its own, straight out of the shared pages.
    seeds = np.arange(job.rank, 1000, job.size)
    sampled = np.array([neighbours[neighbours[seeds]].size])
    job.group.allreduce(sampled)
    print(
        f"rank {job.rank} has {neighbours.nbytes // 10**6} MB {partition.route}; all ranks sampled {sampled[0]} edges"
    )
