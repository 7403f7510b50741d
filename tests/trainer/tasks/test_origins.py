import pytest

from trainer.tasks.origins import address_of, full_image_name, why_forbidden, why_image_forbidden, why_malformed


@pytest.mark.parametrize(
    "git",
    [
        "django/django",
        "swesmith/oauthlib__oauthlib.1fd52536",
        "parser",
        "github.com/pallets/flask",
        "HTTPS://GitHub.com:443/pallets/flask.git/",
        "https://gitlab.com/group/subgroup/tool",
    ],
)
def test_a_member_may_name_a_public_host_or_a_clone_among_the_repositories(git):
    assert why_forbidden(git) == ""


@pytest.mark.parametrize(
    "git",
    [
        "/srv/tool",
        "~/tool",
        "../tool",
        "team/..",
        "https://github.com//srv/tool",
        "git@team/tool:/srv/tool",
        "git@team/tool:../tool",
        "file:///srv/tool",
        "git@github.com:team/tool",
        "ssh://git@github.com/team/tool",
        "git://github.com/team/tool",
        "http://github.com/team/tool",
        "https://github.com:8443/team/tool",
        "https://github.com.forge.example/team/tool",
        "https://forge.example/github.com/tool",
        "https://localhost/team/tool",
        "https://127.0.0.1/team/tool",
        "https://2130706433/team/tool",
        "https://[::1]/team/tool",
    ],
)
def test_other_hosts_and_folders_are_for_admins(git):
    assert (why_malformed(git), "Only an admin may" in why_forbidden(git)) == ("", True)


@pytest.mark.parametrize(
    "git",
    [
        "ext::sh -c true",
        "fd::3",
        "--upload-pack=true",
        "ssh://-oProxyCommand=true/tool",
        "git@forge.example:-tool",
        "ftp://forge.example/tool",
        "https://github.com/team/../../tool",
        "https://github.com/team/%2e%2e/tool",
        "https://github.com/team/tool\n",
        "https://github.com/team/tool?token=s3cret",
        "https://github.com\\@forge.example/tool",
        "https://github.com@forge.example/tool",
        "https://s3cret@github.com/team/tool",
        "ssh://ann:s3cret@forge.example/tool",
    ],
)
def test_nobody_may_name_a_helper_an_option_or_a_password(git):
    assert address_of(git) is None
    assert why_forbidden(git) == why_malformed(git) != ""
    assert "s3cret" not in why_malformed(git)


def test_an_admin_can_open_a_host_but_never_its_ssh(monkeypatch):
    monkeypatch.setenv("RANKWISE_ALLOWED_SOURCES", "Forge.example,images.example:5000 ssh://git@forge.example")
    assert why_forbidden("https://forge.example/team/tool") == why_image_forbidden("images.example:5000/tool") == ""
    assert all(map(why_forbidden, ["http://forge.example/team/tool", "git@forge.example:team/tool"]))
    assert all(map(why_image_forbidden, ["images.example/tool", "127.0.0.1:5000/tool", "docker.io.example/tool"]))


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("python:3.12", "docker.io/library/python:3.12"),
        ("swebench/sweb.eval.x86_64.a_1776_b-1:latest", "docker.io/swebench/sweb.eval.x86_64.a_1776_b-1:latest"),
        ("ghcr.io/team/tool@sha256:" + "0" * 64, "ghcr.io/team/tool@sha256:" + "0" * 64),
        ("localhost/tool", "localhost/tool"),
        ("dir:/srv/tool", ""),
        ("oci-archive:tools/tool.tar", ""),
        ("team/../tool", ""),
    ],
)
def test_a_short_image_name_means_docker_hub_and_a_file_is_no_image(image, name):
    assert full_image_name(image) == name
