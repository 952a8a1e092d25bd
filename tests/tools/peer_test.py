# SPDX-License-Identifier: GPL-2.0-only
"""ferry doctor --peer, and each kind of thing that can be at the other end."""

import re
import signal
import socket

import pytest
from report import Report, ailing, doctor, standin_cuda
from support import file_of, free_address, need

SECRET = {"FERRY_SECRET": "right"}
NO_CUDA = {"FERRY_LIBCUDA": "/no"}


def listen(ferry, *words, **how):
    return ferry.start("doctor", "--listen", "127.0.0.1:0", *words, **how)


def test_each_path_in_both_directions(ferry):
    listener = listen(ferry)
    report = doctor(ferry, "--peer", listener.address, "--size=300K")
    assert report.works and report.all["transport"] == "shm"
    for direction in ("send", "receive"):
        ran = [each for each in report.all["transfers"] if each["direction"] == direction]
        right = {each["path"] for each in ran if each["result"] == "ok"}
        assert right >= {"inline", "shm-map", "shm-staged", "tcp"}
        assert all(each.get("path", each["demanded"]) for each in ran)
        assert all(each["error"] for each in ran if each["result"] == "unavailable")
        assert {each["demanded"] for each in ran} >= {"shm-share", "shm-read"}

    text = ferry.start("doctor", "--peer", listener.address, "--timeout=60").succeeds()
    assert re.search(r"\n  shm-staged +malloc +ok +ok\n", text), text
    assert text.endswith(f"Ferry works with {listener.address}.\n")
    listener.await_while_running(lambda: listener.err.count("over tcp: ") == 2)
    listener.popen.send_signal(signal.SIGTERM)
    assert listener.wait() == 0
    assert re.search(r"over tcp: \d+ transfers right, 0 failed", listener.err)


def test_a_gpu_at_one_end(ferry):
    listener = listen(ferry, env=standin_cuda(ferry))
    report = doctor(ferry, "--peer", listener.address, env=NO_CUDA)
    with_gpu = {
        (each["direction"], each["from"], each["to"], each["result"])
        for each in report.all["transfers"]
        if "cuda" in each["from"] + each["to"]
    }
    assert with_gpu == {
        ("send", "ferry_alloc", "cuda:0", "ok"),
        ("receive", "cuda:0", "ferry_alloc", "ok"),
    }


@pytest.mark.parametrize("sick", ["listener", "visitor"])
def test_wrong_data_at_either_end(ferry, sick):
    env = {sick: ailing(ferry, "lost-data") | NO_CUDA}
    listener = listen(ferry, env=env.get("listener"))
    report = doctor(ferry, "--peer", listener.address, env=env.get("visitor"))
    report.has("tcp", "fail", "wrong-data", message="^sending" if sick == "listener" else "^rec")
    assert not report.works


def test_another_network_namespace(ferry):
    need("root", "for network namespaces")
    listener = ferry.start(
        "doctor", "--listen=0.0.0.0:7400", under=["unshare", "--net"], env=SECRET
    )
    assert listener.address
    there = f"nsenter --target {listener.popen.pid} --net"
    wire = f"""ip link add near type veth peer name far netns {listener.popen.pid} &&
        ip address add 10.9.0.1/24 dev near && ip link set near up &&
        {there} ip address add 10.9.0.2/24 dev far && {there} ip link set far up &&
        exec "$@" """
    under = ["unshare", "--net", "sh", "-c", wire, "sh"]
    report = doctor(ferry, "--peer=10.9.0.2:7400", under=under, env=SECRET)
    report.has("shm", "note", "no-link", message="another machine")
    assert report.works and report.all["transport"] == "tcp"
    assert report.path("tcp", "malloc", "receive") == "tcp"


def test_an_application_gets_one_connection_and_no_message(ferry):
    node = ferry.node("server\x1b", "listen")
    report = doctor(ferry, "--peer", node.address)
    report.has("peer", "note", "not-a-doctor", "ferry doctor --listen")
    assert report.works and not report.all["transfers"]

    def counters():
        return ferry.start("stats", "--json", node.address).result()["nodes"][0]["counters"]

    assert node.await_while_running(lambda: counters()["peers_lost"]) == 1
    assert counters()["peers_connected"] == 1
    assert r"reached 'server\x1b'" in ferry.start("doctor", "--peer", node.address).succeeds()


@pytest.mark.parametrize("env", [{}, {"FERRY_SECRET": "wrong"}])
def test_another_secret(ferry, env):
    report = doctor(ferry, "--peer", listen(ferry, env=SECRET).address, env=env)
    report.has("peer", "fail", "secret", "--secret-file")
    assert not report.works


def test_a_secret_from_a_pipe_serves_every_transport(ferry):
    under = ["sh", "-c", 'echo right | "$@"', "sh"]
    address = listen(ferry, env=SECRET).address
    report = doctor(ferry, "--peer", address, "--secret-file=/dev/stdin", under=under)
    assert report.path("shm", "ferry_alloc") == "shm-map" and report.path("tcp", "malloc") == "tcp"


def test_tls(ferry):
    address = listen(ferry, "--tls", env=SECRET).address
    doctor(ferry, "--peer", address, env=SECRET).has("peer", "fail", "tls", "--tls$")
    assert doctor(ferry, "--peer", address, "--tls", env=SECRET).path("tcp", "malloc") == "tcp"


def test_nobody(ferry):
    report = doctor(ferry, "--peer", free_address(), "--timeout=1", env=NO_CUDA)
    report.has("peer", "fail", "nobody-listens", "ferry doctor --listen 127")
    assert not report.works and report.all["transport"] is None


def test_a_server_that_says_nothing(ferry):
    with socket.create_server(("127.0.0.1", 0)) as server:
        report = doctor(
            ferry, "--peer", f"127.0.0.1:{server.getsockname()[1]}", "--timeout=1", env=NO_CUDA
        )
    report.has("peer", "fail", "no-answer", "ss -ltnp")


def test_another_kind_of_server(ferry):
    with socket.create_server(("127.0.0.1", 0)) as server:
        process = ferry.start("doctor", "--json", "--peer", f"127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as connection:
            connection.sendall(b"SSH-2.0-OpenSSH\r\n" * 20)
            Report(process).has("peer", "fail", "cannot-connect", message="not a Ferry node")


def test_a_mistyped_address(ferry):
    doctor(ferry, "--peer=7400").has("peer", "fail", "cannot-connect", message="write HOST:PORT")


def test_the_listener_outlives_a_stranger_and_refuses_the_world(ferry):
    listener = listen(ferry)
    ferry.start("bench", "rate", "--to", listener.address).fails("cannot work with")
    assert doctor(ferry, "--peer", listener.address).works
    ferry.start("doctor", "--listen=0.0.0.0:0").fails("secret")


def test_a_receiver_outlives_a_doctors_visit(ferry):
    ferry.input.write_bytes(file_of({"t": ("U8", [100])}))
    receiver = ferry.recv()
    doctor(ferry, "--peer", receiver.address).has("peer", "note", "not-a-doctor", "--listen")
    ferry.send(receiver.address).succeeds()
    receiver.succeeds()
    ferry.assert_arrived()
