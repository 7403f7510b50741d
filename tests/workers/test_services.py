import os
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg
import pytest

from dashboard.queue import broker_fault
from workers.errors import ServiceError
from workers.stack import postgres, valkey
from workers.stack.layout import Layout, make_private_folder

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root needs another identity")


def created(root: Path) -> Layout:
    layout = Layout(root)
    layout.create()
    return layout


def query(layout: Layout, sql: str):
    with psycopg.connect(postgres.database_url(layout)) as connection:
        return connection.execute(sql).fetchall()


def test_services_in_a_long_odd_folder_open_only_private_sockets(home):
    layout = created(home / "Zoë's data, 100% mine" / ("deep" * 30))
    before = set(psutil.Process().children(recursive=True))
    with postgres.running_postgres(layout), valkey.running_valkey(layout):
        assert query(layout, "SHOW server_encoding") == [("UTF8",)]
        assert not broker_fault(valkey.redis_url(layout))
        for service in ("postgres", "valkey"):
            assert stat.S_IMODE(layout.sockets(service).stat().st_mode) == 0o700
        started = set(psutil.Process().children(recursive=True)) - before
        assert not [entry for process in started for entry in process.net_connections("tcp")]
    assert not layout.sockets("postgres").exists()


@pytest.mark.slow
def test_a_killed_postgres_comes_back_though_another_process_has_its_id(home):
    layout = created(home)
    with postgres.running_postgres(layout) as server:
        with psycopg.connect(postgres.database_url(layout)) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7")
        server.kill()
    lock = layout.cluster / "postmaster.pid"
    lock.write_text(f"{os.getpid()}\n" + lock.read_text().partition("\n")[2])
    with postgres.running_postgres(layout):
        assert query(layout, "TABLE kept") == [(7,)]


def test_a_link_in_place_of_a_socket_folder_is_refused(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "sockets").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ServiceError, match="is a link or belongs to another user"):
        make_private_folder(tmp_path / "sockets", os.geteuid())


@as_root
def test_without_user_namespaces_root_uses_an_unprivileged_account(monkeypatch):
    monkeypatch.setattr(postgres, "NAMESPACE", ("false",))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        layout = created(Path(folder))
        identity = postgres.unprivileged_identity(layout, Path("/bin/sh"))
        assert identity.uid != 0
        for private in (layout.root, layout.runs):
            assert subprocess.run([*identity.prefix, "test", "-r", private], check=False).returncode == 1


@as_root
def test_root_is_told_when_no_account_can_reach_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(postgres, "NAMESPACE", ("false",))
    tmp_path.chmod(0o700)
    with pytest.raises(ServiceError, match=r"does not run as root.*Set RANKWISE_HOME"):
        postgres.unprivileged_identity(created(tmp_path / "home"), Path("/bin/sh"))
