import signal

import numpy as np
import pytest
from rig import MIB, PATIENCE, connected, eventually, make_certificates, pattern

import nearwire

SERVER = """
    while (call := endpoint.next_call()).method:
        if call.method == 1: call.reply(call.payload)
        if call.method == 2: call.reply_object(call.payload.load() * 2)
        if call.method == 3: call.reply_error(404, "no such\\nrow")
        call = None
    """


def test_calls_get_replies_and_errors(children, route):
    with nearwire.Endpoint() as endpoint:
        child, server = children.peer_of(endpoint, SERVER, route)
        for data in (b"", b"x" * 3 * MIB, pattern(3 * MIB)):
            assert endpoint.call(server, 1, data, timeout=PATIENCE) == data
        endpoint.start_call(server, 1, b"nobody waits for this")
        assert endpoint.start_call(server, 1, b"later").wait(PATIENCE) == b"later"
        doubled = endpoint.call_object(server, 2, np.arange(MIB), timeout=PATIENCE)
        assert (doubled == np.arange(MIB) * 2).all() and doubled.flags.writeable
        with pytest.raises(nearwire.RemoteError) as caught:
            endpoint.call(server, 3, timeout=PATIENCE)
        assert (caught.value.code, caught.value.reason, caught.value.peer) == (404, "no such\\nrow", server)
        with pytest.raises(nearwire.RemoteError):
            endpoint.call(server, 4, timeout=PATIENCE)
        endpoint.notify(server, 0)
        child.finish()


def test_a_reply_has_the_bytes_that_its_buffer_had(pair):
    a, b, to_b, _ = pair
    asking, table = a.start_call(to_b, 7, b"rows"), pattern(8 * MIB)
    call = b.next_call(timeout=PATIENCE)
    assert (call.method, call.payload, call.expects_reply) == (7, b"rows", True)
    call.reply(table)
    table[:] = 0
    assert asking.wait(PATIENCE) == pattern(8 * MIB)
    with pytest.raises(ValueError, match="already"):
        call.reply()


@pytest.mark.parametrize("is_killed", [False, True])
def test_one_wait_gives_a_peers_life_in_order(children, route, is_killed):
    with nearwire.Endpoint() as endpoint:
        code = "endpoint.notify(peer, 5); endpoint.send(peer, b'', 1); input(); endpoint.send(peer, b'', 2); input()"
        request, dropped = endpoint.start_recv(tag=1), endpoint.start_recv(tag=9)
        child, peer = children.peer_of(endpoint, code, route)
        arrival, call = endpoint.wait_next(timeout=PATIENCE), endpoint.wait_next(timeout=PATIENCE)
        assert (arrival.kind, arrival.peer, call.source, call.method) == ("arrived", peer, peer, 5)
        dropped.cancel()
        child.tell()
        assert (
            endpoint.wait_next(messages=True, timeout=PATIENCE).status.tag == endpoint.watch(messages=2).status.tag == 2
        )
        # That wait has collected both requests.
        assert request.wait(PATIENCE)[1].source == peer and dropped.done()
        endpoint.discard()
        child.send_signal(signal.SIGKILL) if is_killed else child.tell()
        assert endpoint.wait_next(timeout=PATIENCE).kind == "ended"
        ending = nearwire.PeerDied if is_killed else nearwire.PeerClosed
        with pytest.raises(ending, match=f"pid {child.pid}") as caught:
            endpoint.recv(peer, timeout=PATIENCE)
        assert isinstance(caught.value, ConnectionError) and type(peer.ending) is ending and caught.value.peer == peer


def test_a_disconnected_peer_learns_why(pair):
    a, _, to_b, to_a = pair
    a.disconnect(to_b, "too chatty")
    eventually(lambda: to_a.ending)
    assert (type(to_a.ending), to_a.ending.kind, to_a.ending.reason) == (
        nearwire.PeerDisconnected,
        "disconnected",
        "too chatty",
    )


def test_the_manuals_certificates_prove_a_name(tmp_path, route):
    make_certificates(tmp_path)
    files = {"tls_cert": tmp_path / "node1.pem", "tls_key": tmp_path / "node1.key", "tls_ca": tmp_path / "ca.pem"}
    with nearwire.Endpoint(routes=route, **files) as a, nearwire.Endpoint(routes=route, **files) as b:
        to_b, to_a = connected(a, b, route)
        assert to_b.certified_name == to_a.certified_name == "node1"
        assert 'certified as "node1"' in str(to_b)
        assert to_b.route.encrypted == (route == "tcp")


def test_a_declined_message_a_long_one_and_a_disconnection_have_their_own_errors(route):
    with nearwire.Endpoint(routes=route) as a, nearwire.Endpoint(routes=route, recv_limit="1M") as b:
        to_b, to_a = connected(a, b, route)
        sending = a.start_send(to_b, bytes(2 * MIB))
        with pytest.raises(nearwire.TooLarge):
            b.recv(timeout=PATIENCE)
        with pytest.raises(nearwire.Declined):
            sending.wait(PATIENCE)
        with pytest.raises(TypeError, match="not None"):
            b.watch(messages=None)
        b.disconnect(to_a, "enough")
        with pytest.raises(nearwire.PeerDisconnected, match="enough"):
            a.recv(to_b, timeout=PATIENCE)


def test_the_end_of_a_with_does_not_raise_again_what_a_close_has_raised(children):
    with nearwire.Endpoint() as endpoint:
        child, peer = children.peer_of(endpoint, "time.sleep(600)")
        child.stop()
        endpoint.start_send(peer, bytes(2 * MIB))
        with pytest.raises(nearwire.Timeout):
            endpoint.close(0.05)


def test_a_short_last_batch_is_truncated_before_it_is_sent(pair):
    a, b, to_b, _ = pair
    batch = a.take_buffer(MIB)
    batch.array()[:] = pattern(MIB)
    batch.truncate(1000)
    with pytest.raises(nearwire.InvalidInput, match="1000 bytes hold no such array"):
        batch.array(shape=1001)
    a.send_buffer(to_b, batch)
    assert b.recv_buffer(timeout=PATIENCE)[0] == pattern(MIB)[:1000]
    with pytest.raises(nearwire.InvalidInput, match="not been sent"):
        batch.truncate(1)
