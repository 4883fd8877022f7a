#!/bin/sh
# Runs the tests that use real servers on each supported Envoy, and on each supported Redis. Any arguments go to the tests.
set -eu
cd "$(dirname "$0")/.."

failed=
# The last column names the tests of what that Redis is too old for: a script's clock without TIME needs Redis 7.
while read -r envoy package program too_new; do
    ENVOY=$(tests/setup.sh envoy "$envoy" </dev/null)
    REDIS_SERVER=$(tests/setup.sh conda "$package" "$program" </dev/null)
    export ENVOY REDIS_SERVER
    echo "== Envoy $envoy with $("$REDIS_SERVER" --version)"
    cargo test --locked --quiet --no-fail-fast --test core --test e2e -- --skip simulation \
        ${too_new:+--skip "$too_new"} "$@" </dev/null ||
        failed="$failed $envoy/$package"
done <<PAIRS
1.36.2 redis-server=6.2 redis-server managed::
1.38.2 redis-server=7 redis-server
1.40.2 redis-server=8 redis-server
1.40.2 valkey-server valkey-server
PAIRS

[ -z "$failed" ] || {
    echo "failed:$failed" >&2
    exit 1
}
