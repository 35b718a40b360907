"""Signals, exit, fork, garbage collection and the log."""

import gc
import logging
import signal
import sys

import pytest
from rig import MIB, PATIENCE, eventually, reserve_port

import nearwire

WAITS = """
    me = endpoint.connect(endpoint.address)
    held = endpoint.take_buffer(MIB)
    waits = [
        endpoint.recv, endpoint.recv_object, endpoint.probe, endpoint.claim, endpoint.next_call,
        lambda: endpoint.recv_into(bytearray(8)),
        lambda: endpoint.send(peer, bytes(4 * MIB)),
        lambda: endpoint.send_sync(peer, b""),
        lambda: endpoint.call(peer, 1),
        lambda: endpoint.take_buffer(MIB),
        lambda: endpoint.start_recv().wait(),
        lambda: nearwire.wait_any([endpoint.start_recv()]),
        lambda: endpoint.group([me, peer]).allreduce(bytearray(8)),
        lambda: endpoint.connect(os.environ["NOBODY"]),
        lambda: nearwire.Job.join(1, 2, os.environ["NOBODY"]),
    ]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for wait in waits:
        try: signal.setitimer(signal.ITIMER_REAL, 0.02), wait()
        except KeyboardInterrupt: say("interrupted")
    endpoint.send(peer, b"the link lives", 1)
    say(len(waits), endpoint.recv(tag=1)[0] == b"and no receive is left")
    """


def test_a_signal_ends_every_kind_of_wait_and_costs_no_link(children, route, monkeypatch):
    with reserve_port() as nobody, nearwire.Endpoint() as endpoint:
        monkeypatch.setenv("NOBODY", f"127.0.0.1:{nobody.getsockname()[1]}")
        monkeypatch.setenv("NEARWIRE_POOL_LIMIT", "1M")
        child, peer = children.peer_of(endpoint, WAITS, route)
        assert endpoint.recv(peer, 1, timeout=PATIENCE)[0] == b"the link lives"
        endpoint.send(peer, b"and no receive is left", 1)
        assert child.finish()[0] == "interrupted\n" * 15 + "15 True\n"


def test_ctrl_c_ends_a_script_and_its_peer_sees_a_close(children):
    with nearwire.Endpoint() as endpoint:
        child, peer = children.peer_of(endpoint, "say(); endpoint.recv()")
        child.hear()
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.finish(-signal.SIGINT)[1]
        eventually(lambda: peer.ending)
        assert isinstance(peer.ending, nearwire.PeerClosed)


@pytest.mark.parametrize("wait", ["endpoint.send(peer, data)", "endpoint.start_send(peer, data); endpoint.close()"])
def test_ctrl_c_ends_a_script_whose_peer_has_stopped(children, route, wait):
    stalled = children.python("endpoint = nearwire.Endpoint(); say(endpoint.address); input()")
    code = f"""
        with nearwire.Endpoint(timeout="1h") as endpoint:
            peer, data = endpoint.connect(input()), bytearray(64 * MIB)
            say(endpoint.establish(peer).transport)
            input()
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            {wait}
        """
    child = children.python(code, NEARWIRE_ROUTES=route)
    child.tell(stalled.hear())
    assert child.hear() == route
    stalled.stop()
    child.tell()
    assert "KeyboardInterrupt" in child.finish(-signal.SIGINT)[1]


@pytest.mark.parametrize("wait", ["endpoint.send(peer, bytes(MIB))", "nearwire.aio.Job.join(1, 2, root, timeout=3600)"])
def test_ctrl_c_ends_asyncio_whose_peer_has_stopped_or_never_comes(children, wait):
    stalled = children.python("endpoint = nearwire.Endpoint(); say(endpoint.address); input()")
    code = f"""
        async def main():
            async with nearwire.aio.Endpoint(timeout="1h") as endpoint:
                say(await endpoint.establish(peer := await endpoint.connect(input())))
                root = input()
                threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                await {wait}
        asyncio.run(main())
        """
    (child := children.python(code)).tell(stalled.hear())
    assert child.hear().startswith("shm")
    stalled.stop()
    with reserve_port() as nobody:
        child.tell(f"127.0.0.1:{nobody.getsockname()[1]}")
        assert "KeyboardInterrupt" in child.finish(-signal.SIGINT)[1]


def test_a_handler_that_returns_lets_the_wait_go_on_and_may_use_the_endpoint(children):
    code = """
        endpoint = nearwire.Endpoint()
        me, ticks = endpoint.connect(endpoint.address), iter(range(99))
        def handle(*_):
            endpoint.send(me, b"", 5), endpoint.recv(tag=5)
            match next(ticks):
                case 3: endpoint.send_object(me, "from the handler", 1)
                case 6: endpoint.close(); return
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        say(endpoint.recv_object(tag=1))
        try: endpoint.recv(tag=1)
        except nearwire.EndpointClosed: say("closed")
        """
    assert children.python(code).finish() == ("from the handler\nclosed\n", "")


BUSY_THREADS = """
    def chatter():
        me = endpoint.connect(endpoint.address)
        while True: endpoint.send(me, b"", 9), endpoint.recv(me, 9)
    def churn():
        while True: nearwire.Endpoint().close()
    def loop():
        async def main():
            endpoint = nearwire.aio.Endpoint()
            await asyncio.gather(endpoint.recv(), endpoint.next_call())
        asyncio.run(main())
    for work in (chatter, chatter, churn, loop, endpoint.next_call, lambda: endpoint.recv(tag=8)):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(0.05)
"""


@pytest.mark.parametrize("ending", ["pass", "sys.exit(0)", "endpoint.cycle = endpoint; del endpoint"])
@pytest.mark.parametrize("others", ["", BUSY_THREADS], ids=["alone", "busy"])
def test_exit_closes_in_order_whatever_other_threads_do(children, route, ending, others):
    ending = "pass" if others and "del" in ending else ending
    with nearwire.Endpoint() as endpoint:
        code = f"{others}\n    endpoint.start_send(peer, bytes(8 * MIB))\n    say()\n    {ending}"
        child, peer = children.peer_of(endpoint, code, route)
        child.hear()
        assert len(endpoint.recv(peer, timeout=PATIENCE)[0]) == 8 * MIB
        with pytest.raises(nearwire.PeerClosed):
            endpoint.recv(peer, timeout=PATIENCE)
        assert child.finish() == ("", "")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_of_multiprocessing_closes_in_order_after_its_threads(children, tmp_path, method):
    (script := tmp_path / "script.py").write_text("""
import multiprocessing, sys, threading, nearwire
kept = []
def work(address, in_thread):
    kept.append(endpoint := nearwire.Endpoint())
    send = lambda: endpoint.send_object(endpoint.connect(address), "hello")
    threading.Timer(0.1, send).start() if in_thread else send()
if __name__ == "__main__":
    endpoint = nearwire.Endpoint()
    for in_thread in (False, True):
        multiprocessing.get_context(sys.argv[1]).Process(target=work, args=(endpoint.address, in_thread)).start()
        peer = endpoint.watch(timeout=60).peer
        print(endpoint.recv_object(peer), endpoint.watch(timeout=60).kind, peer.ending.kind)
""")
    child = children.command([sys.executable, script, method])
    assert child.finish()[0] == "hello ended closed\n" * 2


def test_a_forked_child_leaves_its_parents_endpoints_alone(children):
    code = """
        import gc, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        me, other = endpoint.connect(endpoint.address), nearwire.aio.Endpoint()
        def chatter():
            while True: endpoint.send(me, b"", 9), endpoint.recv(me, 9)
        threading.Thread(target=chatter, daemon=True).start()
        request, region, buffer = endpoint.start_recv(tag=1), endpoint.create_region(8), endpoint.take_buffer(8)
        endpoint.start_send_object(me, bytearray(b"kept" * MIB), 2)
        received = endpoint.recv(tag=2)[0]
        endpoint.send(me, b"", 3)
        claimed = endpoint.claim(tag=3)
        for _ in range(20):
            if (pid := os.fork()) == 0:
                for call in endpoint.recv, request.wait, request.done, claimed.recv, lambda: asyncio.run(other.recv()):
                    try: call()
                    except nearwire.InvalidInput as error: assert "forked" in str(error)
                    else: os._exit(1)
                assert received.load() == b"kept" * MIB and "closed" in repr(endpoint) and repr(request)
                endpoint.close(), region.close()
                del endpoint, other, request, region, buffer, claimed, received, call
                gc.collect()
                with nearwire.Endpoint() as own:
                    own.send(own.connect(own.address), b"")
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0
        claimed.recv(), endpoint.open_region(me, region.key)
        say("ready")
        say(bytes(request.wait()[0]))
        """
    with nearwire.Endpoint() as endpoint:
        child, peer = children.peer_of(endpoint, code)
        assert child.hear() == "ready"
        endpoint.send(peer, b"still here", 1)
        assert child.finish() == ("b'still here'\n", "")


def test_an_endpoint_closes_once_nothing_needs_it(alone):
    endpoint, other = alone[0], nearwire.Endpoint()
    peer, request = endpoint.connect(other.address), other.start_recv()
    del other
    gc.collect()
    endpoint.send(peer, b"heard", timeout=PATIENCE)
    data, status = request.wait(PATIENCE)
    del request
    with pytest.raises(nearwire.PeerClosed):
        endpoint.recv(peer, timeout=PATIENCE)
    assert data == b"heard" and status.source.pid


def test_a_finaliser_may_call_the_endpoint_that_drops_its_buffer(pair):
    a, b, to_b, _ = pair

    class Chatty(bytearray):
        def __del__(self):
            a.send(to_b, b"dropped", 2)

    a.start_send(to_b, Chatty(4 * MIB), 1)
    b.recv(tag=1, timeout=PATIENCE)
    eventually(lambda: b.try_probe(tag=2))


def test_the_log_goes_to_logging_as_text(children, caplog):
    caplog.set_level(logging.INFO, "nearwire")
    with nearwire.Endpoint() as endpoint:
        code = "it = nearwire.Endpoint(name='%s\\x1b[2J'); it.establish(it.connect(input())); os._exit(0)"
        children.python(code).tell(endpoint.address)
        while endpoint.watch(timeout=PATIENCE).kind != "ended":
            pass
    lines = [(record.levelname, record.getMessage()) for record in caplog.records if record.name == "nearwire"]
    assert {"INFO", "WARNING"} <= {level for level, line in lines if "%s" in line} and "\x1b" not in caplog.text
