import pytest

from rankwise.records import Repo, Task
from tests.packages import needs
from trainer.environments.packages import (
    repository_requirements,
)
from trainer.environments.packages.imports import imported_by, parsed_imports


def test_the_standard_library_and_the_tasks_own_files_need_nothing():
    assert needs("import os.path, calc\nfrom . import near\nfrom __future__ import annotations\n") == set()


def test_imports_count_in_tests_files_reference_and_prelude():
    found = needs(
        "def test_it():\n    import numpy as np\n",
        files={"calc.py": "import sympy", "notes.txt": "import flask"},
        reference={"calc.py": "from scipy.stats import norm"},
        visible_tests={"test_seen.py": "import pytest"},
        prelude="from sortedcontainers import SortedList",
    )
    assert found == {"numpy", "sympy", "scipy", "pytest", "sortedcontainers"}


@pytest.mark.parametrize(
    ("code", "distribution"),
    [
        ("from sklearn.svm import SVC", "scikit-learn"),
        ("import cv2", "opencv-python-headless"),
        ("from PIL import Image", "pillow"),
        ("from Crypto.Cipher import AES", "pycryptodome"),
        ("from mpl_toolkits.mplot3d import Axes3D", "matplotlib"),
        ("from google.protobuf import message", "protobuf"),
        ("import flask_login", "flask-login"),
        ("import seldom_seen", "seldom-seen"),
    ],
)
def test_an_import_gives_the_name_of_its_distribution(code, distribution):
    assert needs(code) == {distribution}


@pytest.mark.parametrize("name", ["solution", "your_module", "utils", "urllib2", "Queue", "imp", "google.cloud"])
def test_a_name_that_means_no_known_package_is_never_installed(name):
    assert needs(f"import {name}") == set()


@pytest.mark.parametrize("path", ["yaml.py", "yaml/core.py", "src/yaml/__init__.py", "tests/yaml.py"])
def test_the_tasks_own_module_wins_over_a_well_known_package(path):
    assert needs("import yaml", reference={path: ""}) == set()


@pytest.mark.parametrize("path", ["app/yaml.py", "yaml/settings.txt"])
def test_a_file_that_the_import_would_not_find_does_not_win(path):
    assert needs("import yaml", files={"app/__init__.py": "", path: ""}) == {"pyyaml"}


@pytest.mark.parametrize(
    ("statement", "module"),
    [
        ("Put it in `emoji.py`.", "emoji"),
        ("Create a module `emoji` that lists faces.", "emoji"),
        ("Write a package called emoji.", "emoji"),
        ("The tests call ledger.balance().", "ledger"),
    ],
)
def test_a_module_that_the_agent_must_write_is_never_installed(statement, module):
    assert needs(f"import {module}", statement, reference=None) == set()


def test_a_statement_may_name_the_package_that_it_uses():
    assert needs("import numpy", "Write a function with the numpy module.", reference=None) == {"numpy"}


def test_a_misspelt_import_that_the_reference_mends_is_not_installed():
    assert needs(files={"calc.py": "import nunpy"}, reference={"calc.py": "import numpy"}) == {"numpy"}


SOURCES = {
    "try:\n    import ujson\nexcept ImportError:\n    import simplejson\n": set(),
    "try:\n    import numpy\nexcept:\n    numpy = None\n": set(),
    "try: import numpy\nexcept (OSError, ModuleNotFoundError): pass\n": set(),
    "try:\n    import numpy\nexcept ImportError:\n    raise SystemExit('no numpy')\n": {"numpy"},
    "try:\n    import numpy\n    print(numpy.e)\nexcept Exception:\n    pass\n": {"numpy"},
    "with suppress(ImportError):\n    import numpy\n": set(),
    "if TYPE_CHECKING:\n    import numpy\n": set(),
    "if sys.platform == 'win32':\n    import win32api\n": set(),
    '"""Use it so:\nimport numpy\n"""\n': set(),
    "# import numpy\ntext = 'a; import scipy'\n": set(),
    "import os; import numpy as np, scipy.stats  # import pandas\n": {"numpy", "scipy"},
    "import os, \\\n    numpy\n": {"numpy"},
    "'''A\n'''\nfrom numpy import (\n    e,\n)\n": {"numpy"},
    "\ufeffimport numpy\r\nimport scipy\r\n": {"numpy", "scipy"},
    "from google import protobuf, auth\n": {"google.protobuf", "google.auth"},
}


@pytest.mark.parametrize("source", SOURCES)
def test_only_imports_that_must_succeed_count_whether_or_not_the_code_is_parsed(source):
    assert imported_by(source) == parsed_imports(source) == SOURCES[source]


@pytest.mark.parametrize(
    "rest", ["print 'old'", "x = '\0'", "x = " + "(" * 5000, "x = " + "1 + " * 100_000 + "1"], ids=len
)
def test_code_that_does_not_parse_is_read_line_by_line(rest):
    assert needs(f"def f():\n    import numpy\n{rest}") == {"numpy"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def test_it(tmp_path, mocker): pass", {"pytest", "pytest-mock"}),
        ("@pytest.mark.asyncio\nasync def test_it(): pass", {"pytest", "pytest-asyncio"}),
        ("import pandas\npandas.read_excel('a.xlsx')", {"pandas", "openpyxl"}),
        ("import bs4\nbs4.BeautifulSoup('', 'lxml')", {"beautifulsoup4", "lxml"}),
        ("@patch('requests.get')\n@patch('shop.price')\ndef test_it(a, b): pass", {"requests"}),
    ],
)
def test_a_package_that_is_used_without_an_import_counts(code, expected):
    assert needs(code) == expected


def test_listed_packages_replace_what_the_imports_suggest():
    listed = ("NumPy < 2", "opencv-python", "python-odd", "pywin32; sys_platform == 'win32'")
    assert needs("import numpy, cv2, scipy, odd", packages=listed) == {
        "numpy<2",
        "opencv-python",
        "python-odd",
        "scipy",
    }


# What a repository needs


def repository_needs(files, command="python -m pytest", **fields):
    task = Task(id="t", statement="Mend it.", repo=Repo(test_command=command), **fields)
    return repository_requirements(task, {"shop/__init__.py": ""} | files)


def test_a_repository_that_needs_nothing_or_is_not_python_gets_nothing():
    assert repository_needs({"test_shop.py": "import shop, unittest"}, "python -m unittest") == set()
    assert repository_needs({"requirements.txt": "mkdocs-material", "x.py": "import yaml"}, "npm test") == set()


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": """
                [project]
                name = "Shop"
                version = "1.2"
                dependencies = ["rich>=13", "tool @ https://example.org/tool.zip"]
                optional-dependencies = {test = ["shop[time]", "ruff"], time = ["freezegun"], docs = ["furo"]}
            """
        },
        {
            "pyproject.toml": """
                project = {name = "shop", version = "1.2", dependencies = ["rich>=13"]}
                dependency-groups = {tests = [{include-group = "time"}], time = ["freezegun"]}
            """
        },
        {
            "setup.cfg": "[metadata]\nname = shop\nversion = 1.2\n[options]\ninstall_requires =\n  rich>=13\n"
            "[options.extras_require]\ntesting = freezegun\n"
        },
        {
            "setup.py": "NEEDS = ['rich>=13']\n"
            "setup(name='shop', version='1.2', install_requires=NEEDS, extras_require={'test': ['freezegun']})"
        },
        {
            "setup.py": "setup(name='shop', version='1.2', install_requires=read())",
            "requirements.txt": "--index-url https://example.org\n-e .\n./vendor/x\nshop\nrich>=13  # Tables.\n",
            "requirements/test.txt": "-r time.txt\n",
            "requirements/time.txt": "-r test.txt\nfreezegun \\\n  --hash=sha256:00\n",
        },
    ],
    ids=["extras", "groups", "setup.cfg", "setup.py", "requirements"],
)
def test_a_repository_gets_the_normaliseds_that_it_declares_for_running_and_testing(files):
    assert repository_needs(files) == {"rich>=13", "freezegun", "pytest", "project:shop==1.2"}


@pytest.mark.parametrize(
    "files",
    [
        {"tox.ini": "[testenv]\nextras =\n  fast\n"},
        {"tox.toml": "[env_run_base]\ndependency_groups = ['fast']"},
        {"noxfile.py": "def tests(session):\n    session.install('-e', '.[fast]')"},
    ],
)
def test_the_extras_that_tox_or_nox_installs_count_as_those_for_tests(files):
    settings = "[project.optional-dependencies]\nfast = ['orjson']\ndocs = ['furo']"
    assert repository_needs(files | {"pyproject.toml": settings}) == {"pytest", "orjson"}


def test_poetrys_versions_are_translated():
    text = "[tool.poetry.dependencies]\npython = '^3.9'\nrich = '^13.1'\nsix = '*'\nx = {git = 'a'}\nattrs = '23.1'"
    assert repository_needs({"pyproject.toml": text}) == {"rich==13.*,>=13.1", "six", "attrs==23.1", "pytest"}


def test_lists_for_development_supply_only_what_tests_use():
    files = {
        "requirements-dev.txt": "pytest<9\nseldom-seen==2\njupyter\n",
        "tests/test_shop.py": "import seldom_seen, yaml, unheard_of, shop, torch",
        "docs/conf.py": "import jinja2",
    }
    assert repository_needs(files) == {"pytest<9", "seldom-seen==2", "pyyaml"}


def test_the_imports_of_a_repositorys_code_count_where_it_lists_no_dependencies():
    files = {"shop/core.py": "import yaml\n\ndef draw():\n    import matplotlib\n"}
    assert repository_needs(files) == {"pytest", "pyyaml", "matplotlib"}
    assert repository_needs(files | {"setup.py": "setup(name='shop')"}) == {"pytest", "pyyaml", "project:shop==0"}


def test_the_settings_and_the_command_of_pytest_imply_its_plug_ins():
    files = {
        "pytest.ini": "[pytest]\naddopts = --cov=shop\n# timeout = 5\nasyncio_mode = auto\n",
        "Makefile": "test:\n\tpytest -n auto\n",
    }
    assert repository_needs(files, "make test") == {"pytest", "pytest-cov", "pytest-asyncio", "pytest-xdist"}


@pytest.mark.parametrize("text", ["[project", "project = 3", "[project]\nname = 1\ndependencies = [1]", "\0"])
def test_broken_metadata_is_passed_over(text):
    files = dict.fromkeys(["pyproject.toml", "setup.cfg", "setup.py", "tox.ini"], text)
    assert "pytest" in repository_needs(files)
