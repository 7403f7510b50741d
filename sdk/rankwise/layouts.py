"""Which files of a repository are tests or their settings, in the usual layouts."""

import re

from rankwise.records import TEST_FILE

# Deeper down, "test" and "testing" are often part of a library.
_TEST_FOLDER = re.compile(r"^(test|testing|spec|t)/|(^|/)(tests|__tests__|__mocks__|testdata|src/test)/")
_SETTINGS = re.compile(
    r"""(^|/)(
        conftest\.py | (site|user)customize\.py | \.?pytest\.(ini|toml) | tox\.ini | noxfile\.py | setup\.cfg
        | pyproject\.toml | uv\.toml | [^/]*\.pth
        | package\.json | \.npmrc | \.mocharc[^/]* | \.babelrc | (jest|vitest|vite|ava|karma|babel)\.(config|setup)\.\w+
        | (GNUm|M|m)akefile | [^/]*\.mk | [Jj]ustfile | CMakeLists\.txt | Rakefile | \.rspec | phpunit\.xml(\.dist)?
        | Cargo\.toml | nextest\.toml | go\.(mod|work) | pom\.xml | (build|settings)\.gradle(\.kts)? | gradlew | mvnw
    )$ | \.(dist|egg)-info/ | (^|/)(node_modules|\.cargo|\.mvn)/""",
    re.VERBOSE,
)


def is_test_file(path: str) -> bool:
    return bool(TEST_FILE.search(path))


def lies_among_tests(path: str) -> bool:
    return bool(_TEST_FOLDER.search(path))


def is_setting(path: str) -> bool:
    return bool(_SETTINGS.search(path))
