"""Uploads a model of 200 MB between two Python processes that both have certificates. Prints "test bytes microseconds".

    python model_pair.py nearwire|grpc

The server receives into an array that it has, and answers with a sum of samples. gRPC streams pieces of 1 MiB.
"""

import contextlib
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

SIZE, PIECE, TRIALS = 200_000_000, 1 << 20, 5
CERTIFICATES = """
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
openssl req -x509 $key -subj /CN=localhost -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key \\
    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
"""
Upload = Callable[[Any], bytes]


def receipt(model: Any) -> bytes:
    return str(model[::4096].sum()).encode()


def nearwire(partner: Connection, is_server: bool) -> Upload:
    import nearwire

    files: nearwire.Settings = {"tls_cert": "own.pem", "tls_key": "own.key", "tls_ca": "ca.pem"}
    endpoint = nearwire.Endpoint(**files | {"interfaces": "lo", "routes": "tcp"})
    if is_server:
        partner.send(endpoint.address.port)
        model = np.zeros(SIZE, np.uint8)
        while True:
            endpoint.send(endpoint.recv_into(model).source, receipt(model))
    server = endpoint.connect(f"localhost:{partner.recv()}")

    def upload(model: Any) -> bytes:
        endpoint.send(server, model)
        return bytes(endpoint.recv(server)[0])

    return upload


def grpc(partner: Connection, is_server: bool) -> Upload:
    import grpc  # type: ignore[import-untyped]

    authority, key, own = (Path(name).read_bytes() for name in ("ca.pem", "own.key", "own.pem"))
    if is_server:
        model = np.zeros(SIZE, np.uint8)

        def receive(pieces: Iterator[bytes], _: object) -> bytes:
            for at, piece in zip(range(0, SIZE, PIECE), pieces, strict=True):
                model.data[at : at + PIECE] = piece
            return receipt(model)

        handler = grpc.method_handlers_generic_handler("models", {"put": grpc.stream_unary_rpc_method_handler(receive)})
        server = grpc.server(ThreadPoolExecutor(1), [handler])
        credentials = grpc.ssl_server_credentials([(key, own)], authority, require_client_auth=True)
        port = server.add_secure_port("localhost:0", credentials)
        server.start()
        partner.send(port)
        server.wait_for_termination()
    credentials = grpc.ssl_channel_credentials(authority, key, own)
    channel = grpc.secure_channel(f"localhost:{partner.recv()}", credentials, [("grpc.enable_http_proxy", 0)])
    put = channel.stream_unary("/models/put")
    return lambda model: bytes(put(model[at : at + PIECE].tobytes() for at in range(0, SIZE, PIECE)))


def main(connect: Callable[[Connection, bool], Upload]) -> None:
    subprocess.run(["sh", "-ec", CERTIFICATES], check=True, capture_output=True)
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=connect, args=(theirs, True), daemon=True).start()
    upload, model, times = connect(ours, False), np.empty(SIZE, np.uint8), []
    for trial in range(TRIALS + 1):
        model.fill(trial + 1)
        start = time.perf_counter()
        assert upload(model) == receipt(model)
        times.append(time.perf_counter() - start)
    print("model", SIZE, f"{statistics.median(times[1:]) * 1e6:.4g}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main({"nearwire": nearwire, "grpc": grpc}[sys.argv[1]])
