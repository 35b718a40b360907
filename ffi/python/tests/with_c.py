"""Exchanges buffers with the C program that it is given, and prints the route. It imports little, for a slow guest."""

import os
import random
import subprocess
import sys

import nearwire

with nearwire.Endpoint() as endpoint:
    program = subprocess.Popen(sys.argv[1], env=os.environ | {"ADDRESS": str(endpoint.address)})
    peer = endpoint.watch(timeout=120).peer
    for length in (0, 9, 5000, 70_000, 3 << 20):
        sent, room = random.randbytes(length), bytearray(length)
        endpoint.send(peer, sent, nearwire.Tag(1, space=2, data=length), timeout=120)
        status = endpoint.recv_into(room, peer, nearwire.Tag(3, space=4), timeout=120)
        assert room == sent[::-1] and (status.nbytes, status.data) == (length, length + 1)
        memoryview(shared := endpoint.take_buffer(length))[:] = sent
        endpoint.send_buffer(peer, shared, nearwire.Tag(1, space=2, data=0), timeout=120)
        assert endpoint.recv(peer, timeout=120)[0] == sent[::-1]
    assert peer.pid == program.pid
    print(peer.route)
sys.exit(program.wait(120))
