"""Each rank passes an object of 320 MB to the next, while it gets one from the rank before.

nearwire run -n 2 python swap_objects.py
"""

import time

import numpy as np

import nearwire

with nearwire.Job.from_env() as job:
    after, before = job.peers[(job.rank + 1) % job.size], job.peers[job.rank - 1]
    mine = {"owner": job.rank, "layers": [np.full(10_000_000, job.rank, np.float32) for _ in range(8)]}
    job.barrier()

    start = time.perf_counter()
    # A long send waits for its receive, so ranks that all send first only start theirs.
    sending = job.endpoint.start_send_object(after, mine)
    theirs = job.endpoint.recv_object(before)
    sending.wait()
    seconds = time.perf_counter() - start

    assert all((layer == theirs["owner"]).all() for layer in theirs["layers"])
    megabytes = sum(layer.nbytes for layer in theirs["layers"]) // 10**6
    print(f"rank {job.rank} got {megabytes} MB from rank {theirs['owner']} in {seconds:.2f} s")
