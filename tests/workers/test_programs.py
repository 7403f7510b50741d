from pathlib import Path

import pytest

from workers.errors import ServiceError
from workers.stack import programs


def fake_postgres(folder: Path, version: str, names=("postgres", "initdb")) -> Path:
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_text(f"#!/bin/sh\necho '{name} (PostgreSQL) {version}'\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def downloads(tmp_path, monkeypatch) -> list[str]:
    """A machine with nothing installed, on which every download is noted and yields PostgreSQL 18."""
    specs = []

    async def download(spec, prefix):
        specs.append(spec)
        fake_postgres(prefix / "bin", "18.1")

    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(programs, "PACKAGED_POSTGRES", (f"{tmp_path.relative_to('/')}/lib/*/bin",))
    monkeypatch.setattr(programs, "_download", download)
    return specs


def test_clients_alone_do_not_count_as_a_server_and_one_download_serves_later_starts(tmp_path, downloads):
    fake_postgres(tmp_path / "bin", "17.2", names=("psql", "pg_config"))
    assert programs.postgres_folder(tmp_path / "tools") == tmp_path / "tools/postgresql/bin"
    assert programs.postgres_folder(tmp_path / "tools", 18) == tmp_path / "tools/postgresql/bin"
    assert downloads == ["postgresql >=14"]


def test_the_newest_packaged_server_is_found_off_path(tmp_path, downloads):
    fake_postgres(tmp_path / "lib/15/bin", "15.1")
    newest = fake_postgres(tmp_path / "lib/17/bin", "17.2")
    assert programs.postgres_folder(tmp_path / "tools") == newest
    assert not downloads


def test_a_server_too_old_for_django_is_passed_over(tmp_path, downloads):
    fake_postgres(tmp_path / "bin", "12.9")
    assert programs.postgres_folder(tmp_path / "tools") == tmp_path / "tools/postgresql/bin"


def test_a_cluster_gets_the_major_version_that_made_it(tmp_path, downloads):
    older = fake_postgres(tmp_path / "lib/15/bin", "15.1")
    fake_postgres(tmp_path / "bin", "17.2")
    assert programs.postgres_folder(tmp_path / "tools", 15) == older
    programs.postgres_folder(tmp_path / "tools", 16)
    assert downloads == ["postgresql 16.*"]


def test_a_failed_install_names_the_fix_and_is_tried_afresh(tmp_path, downloads, monkeypatch):
    async def break_off(spec, prefix):
        (prefix / "bin").mkdir(parents=True)
        raise OSError("connection lost")

    with monkeypatch.context() as patch:
        patch.setattr(programs, "_download", break_off)
        with pytest.raises(ServiceError, match=r"connection lost\n.*install valkey-server with the system's"):
            programs.valkey_server(tmp_path / "tools")
    programs.valkey_server(tmp_path / "tools")
    assert downloads == ["valkey-server"]
