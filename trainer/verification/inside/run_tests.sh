# `sh -c THIS sh COMMAND SUMMARY`, in a repository, with the source of reporter.py as its input.
#
# Runs the test command so that its runners report each test. Until that has ended, all our files lie in scratch space.
# The file SUMMARY then gets three parts, with a NUL between them: the checksums of the repository's XML files before
# the command, those after it, and the reports of Python's runners.

own=${TMPDIR:-/tmp}/.rankwise
mkdir -p "$own/python" "$own/bin" "$own/reports"
cat >"$own/python/sitecustomize.py"

# A command may replace PYTHONPATH, so these programs put the reporter back on it.
for name in python python3 pytest py.test; do
    program=$(command -v $name) || continue
    cp /bin/true "$own/bin/$name" # For its mode: under Landlock, chmod does nothing.
    cat >"$own/bin/$name" <<END
#!/bin/sh
case \$PYTHONPATH in "$own/python"*) ;; *) export PYTHONPATH="$own/python\${PYTHONPATH:+:\$PYTHONPATH}" ;; esac
exec "$program" "\$@"
END
done

# None of Jasmine's own reporters names a test that passes.
cat >"$own/jasmine.cjs" <<'END'
module.exports = class {
  count = 0;
  jasmineStarted() { console.log("TAP version 13"); }
  specDone({ fullName, status, failedExpectations: [failure] }) {
    const title = fullName.replace(/\s+/g, " ").replace(/[\\#]/g, "\\$&") + (/passed|failed/.test(status) ? "" : " # SKIP");
    console.log(`\n${failure ? "not ok" : "ok"} ${++this.count} - ${title}`);
    if (failure) console.log(`  ${failure.message.replace(/\s+/g, " ")}`, ...(failure.stack?.match(/\n +at .*/g) ?? []));
  }
};
END

checksums() {
    find . \( -name .git -o -name node_modules \) -prune -o -type f -name '*.xml' -exec cksum {} + 2>/dev/null
}

rm -rf "$2"
before=$(checksums)
[ -x /bin/bash ] && shell=/bin/bash || shell=sh
PATH="$own/bin:$PATH" \
    PYTHONPATH="$own/python${PYTHONPATH:+:$PYTHONPATH}" \
    PYTEST_ADDOPTS="$PYTEST_ADDOPTS --junitxml=$own/reports/pytest.xml" \
    TOX_TESTENV_PASSENV="$TOX_TESTENV_PASSENV PYTHONPATH RANKWISE_TEST_*" \
    TOX_OVERRIDE="${TOX_OVERRIDE:+$TOX_OVERRIDE;}testenv.pass_env+=PYTHONPATH,RANKWISE_TEST_*" \
    JASMINE_REPORTER="$own/jasmine.cjs" \
    GOFLAGS="$GOFLAGS -v" \
    RANKWISE_TEST_ROOT="$PWD" \
    $shell -c "$1" </dev/null
status=$?

{
    rm -rf "$2"
    { printf '%s\n\0' "$before"; checksums; printf '\0'; cat "$own"/reports/*.xml; } >"$2"
} 2>/dev/null
exit $status
