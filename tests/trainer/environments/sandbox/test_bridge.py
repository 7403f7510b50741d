"""A bridge leads to one socket. The servers that it must not reach are the tests' own."""

import errno
import json
import secrets
import socket
from pathlib import Path

import pytest

from rankwise.errors import SandboxError
from tests.trainer.environments.bridges import run_agent, shouting_bridge
from trainer.environments.sandbox import Bridge, CommandResult, check_bridge
from trainer.environments.sandbox.forwarder import MAX_CONNECTIONS
from trainer.environments.sandbox.protocol import BRIDGE_ADDRESS
from trainer.environments.workspace import Workspace

PRELUDE = f"import json, os, socket\nADDRESS = {BRIDGE_ADDRESS}\n"


def python(sandbox, bridge, code):
    return run_agent(Workspace({}, sandbox.with_bridge(bridge)), "python", "-c", PRELUDE + code)


def test_blocking_and_asynchronous_clients_cross_it_with_much_data(each_sandbox):
    code = """
import asyncio
async def ask(text):
    reader, writer = await asyncio.open_connection(*ADDRESS, limit=2**22)
    writer.write(text + b"\\n")
    return await reader.readline() == text.upper() + b"\\n"
async def main():
    print(await asyncio.gather(*(ask(letter * 2**20) for letter in (b"a", b"b", b"c"))))
asyncio.run(main())
with socket.create_connection(ADDRESS, timeout=60) as client:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.sendall(b"last words")
    client.shutdown(socket.SHUT_WR)
    print(client.makefile().read())
"""
    with shouting_bridge() as bridge:
        assert python(each_sandbox, bridge, code) == CommandResult("[True, True, True]\nLAST WORDS\n", 0)
    assert bridge.used.is_set()


@pytest.mark.skipif(not Path("/usr/bin/node").exists() and not Path("/usr/local/bin/node").exists(), reason="no Node")
def test_node_crosses_it(each_sandbox):
    host, port = BRIDGE_ADDRESS
    code = f"net.connect({port}, '{host}').setNoDelay().end('node').pipe(process.stdout)"
    with shouting_bridge() as bridge:
        assert run_agent(Workspace({}, each_sandbox.with_bridge(bridge)), "node", "-e", code).output == "NODE"


def test_nothing_else_is_reached(each_sandbox, tmp_path):
    abstract, named = f"\0rankwise-{secrets.token_hex(8)}", str(tmp_path / "server")
    with (
        shouting_bridge() as bridge,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(named, family=socket.AF_UNIX) as unix,
        socket.create_server(abstract, family=socket.AF_UNIX) as hidden,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        code = f"""
def fails(attempt):
    try:
        attempt()
    except OSError:
        return True
    return False
print(json.dumps([
    fails(lambda: socket.create_connection({tcp.getsockname()})),
    *(fails(lambda: socket.socket(socket.AF_UNIX).connect(at)) for at in {[named, abstract, str(bridge.socket)]}),
    fails(lambda: socket.create_connection(ADDRESS).connect({tcp.getsockname()})),
    fails(lambda: os.listdir({str(bridge.socket.parent)!r})),
]))
fails(lambda: socket.socket().sendto(b".", socket.MSG_FASTOPEN, {tcp.getsockname()}))
fails(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b".", {udp.getsockname()}))
"""
        assert json.loads(python(each_sandbox, bridge, code).output) == [True] * 6
        for server in (tcp, unix, hidden, udp):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.recv(1) if server is udp else server.accept()


def test_a_command_inherits_no_descriptor_of_the_bridge(each_sandbox):
    code = """
def is_open(number):
    try:
        return bool(os.fstat(number))
    except OSError:
        return False
print([number for number in range(1024) if is_open(number)])
"""
    with shouting_bridge() as bridge:
        assert python(each_sandbox, bridge, code).output == "[0, 1, 2]\n"


def test_the_sandbox_that_it_was_made_from_has_no_bridge(each_sandbox):
    with shouting_bridge() as bridge:
        each_sandbox.with_bridge(bridge)
        result = run_agent(Workspace({}, each_sandbox), "python", "-c", PRELUDE + "socket.create_connection(ADDRESS)")
    assert any(f"[Errno {number}]" in result.output for number in (errno.EPERM, errno.ECONNREFUSED))


def test_an_agents_folders_are_read_only(each_sandbox, tmp_path):
    (tmp_path / "own").write_text("mine\n")
    with shouting_bridge(tmp_path) as bridge:
        workspace = Workspace({}, each_sandbox.with_bridge(bridge))
        result = run_agent(workspace, "sh", "-c", f"cat {tmp_path}/own; echo 2>/dev/null > {tmp_path}/own")
    assert (result.output, (tmp_path / "own").read_text()) == ("mine\n", "mine\n")


def test_connections_beyond_the_limit_are_closed(each_sandbox):
    code = f"""
clients = [socket.create_connection(ADDRESS) for _ in range({MAX_CONNECTIONS + 1})]
clients[0].sendall(b"a\\n")
print(clients[0].recv(1), clients[-1].recv(1))
"""
    with shouting_bridge() as bridge:
        assert python(each_sandbox, bridge, code).output == "b'A' b''\n"


def test_a_proxy_that_is_gone_is_our_fault(each_sandbox, tmp_path):
    with pytest.raises(SandboxError, match="The bridge to the policy failed"):
        python(each_sandbox, Bridge(tmp_path / "gone"), "socket.create_connection(ADDRESS).recv(1)")


def test_only_the_end_of_an_agents_chatter_is_kept(each_sandbox):
    with shouting_bridge() as bridge:
        result = python(each_sandbox, bridge, "print('chatter ' * 100_000, 'the end')")
    assert (result.limit, result.exit_code, result.output[-9:]) == (None, 0, " the end\n")
    assert len(result.output) < 10_000


def test_the_trial_passes_where_a_bridge_works_and_says_what_to_do_elsewhere(each_sandbox, monkeypatch):
    check_bridge(each_sandbox)
    monkeypatch.setattr(type(each_sandbox), "with_bridge", lambda self, bridge: self)
    with pytest.raises(SandboxError, match=r"(?s)cannot reach the policy from inside.*Use the built-in agent"):
        check_bridge(each_sandbox)
