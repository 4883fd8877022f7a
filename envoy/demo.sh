#!/usr/bin/env bash
# Two Envoys share a limit, lose Redis, recover, and take a new limit. With a policy for an argument, they
# stay up for curl instead. WEIR, ENVOY and REDIS_SERVER name the programs, if they are not on the PATH.
set -euo pipefail

weir=${WEIR:-weir} envoy=${ENVOY:-envoy} redis_server=${REDIS_SERVER:-redis-server}
policy=${1:-$(dirname "$0")/policy.yaml}
work=$(mktemp -d)

stop() {
    jobs -p | xargs kill 2>/dev/null || true
    wait
    rm -r "$work"
}
trap stop EXIT
trap 'exit 0' INT TERM

free_port() {
    local port=$((10000 + RANDOM % 20000))
    if (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then free_port; else echo "$port"; fi
}

# Runs a command until it succeeds, for a minute at most.
await() {
    for _ in $(seq 600); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    echo "error: gave up waiting for: $*" >&2
    tail "$work"/*.log >&2
    exit 1
}

start_redis() {
    "$redis_server" --bind 127.0.0.1 --port "$redis_port" --save '' --dir "$work" >"$work/redis.log" &
    redis_pid=$!
    await grep -q 'Ready to accept' "$work/redis.log"
}

# This is all that Weir needs: `weir envoy` prints a bootstrap, and a stock Envoy runs it.
start_proxy() {
    "$weir" envoy "$policy" --redis "redis://127.0.0.1:$redis_port" --upstream "127.0.0.1:$upstream_port" \
        --listen "127.0.0.1:${ports[$1]}" --admin "127.0.0.1:${admin_ports[$1]}" --live "$work/live" >"$work/$1.yaml"
    "$envoy" -c "$work/$1.yaml" --service-node "$1" --concurrency 2 --disable-hot-restart 2>"$work/$1.log" &
}

# Sends a user's request to each of some proxies, and checks how many pass.
send() {
    local user=$1 expected=$2 passed=0 headers status detail
    for proxy in "${@:3}"; do
        headers=$(curl -sS --noproxy '*' -o /dev/null -D - -H "x-user: $user" \
            "http://127.0.0.1:${ports[$proxy]}/api/orders" | tr -d '\r')
        status=$(echo "$headers" | awk 'NR == 1 {print $2}')
        detail=$(echo "$headers" | sed -n 's/^retry-after: \(.*\)/, retry after \1 s/p')
        echo "    $user -> proxy $proxy  $status  $(echo "$headers" | sed -n 's/^x-ratelimit-remaining: //p') left$detail"
        if [ "$status" = 200 ]; then passed=$((passed + 1)); fi
    done
    [ "$passed" = "$expected" ] || { echo "error: $passed passed, and not $expected" >&2; exit 1; }
}

await_log() {
    await grep -q "$1" "$work/A.log"
    echo "    A logs: $1"
}

"$weir" check "$policy" >/dev/null
declare -A ports=([A]=$(free_port) [B]=$(free_port)) admin_ports=([A]=$(free_port) [B]=$(free_port))
redis_port=$(free_port) upstream_port=$(free_port)

echo "Starting Redis, a service, and two unmodified Envoys that load Weir's module."
start_redis
sed "s/port_value: 3000/port_value: $upstream_port/" "$(dirname "$0")/demo-service.yaml" >"$work/service.yaml"
"$envoy" -c "$work/service.yaml" --concurrency 1 --disable-hot-restart 2>"$work/service.log" &
for proxy in A B; do start_proxy $proxy; done
for name in service A B; do await grep -q 'starting workers' "$work/$name.log"; done
for proxy in A B; do
    await sh -c "curl -s --noproxy '*' 'http://127.0.0.1:${admin_ports[$proxy]}/stats?filter=workers_started' | grep ': 1'"
done

if [ $# -gt 0 ]; then
    for proxy in A B; do
        echo "Proxy $proxy  http://127.0.0.1:${ports[$proxy]}"
        echo "         metrics at http://127.0.0.1:${admin_ports[$proxy]}/stats?filter=weir_"
        echo "         log in $work/$proxy.log"
    done
    echo "Redis    redis://127.0.0.1:$redis_port"
    printf "\nTry  curl -i -H 'x-user: ada' http://127.0.0.1:%s/api/orders\n" "${ports[A]}"
    printf "     %s status %s --redis redis://127.0.0.1:%s\n" "$weir" "$policy" "$redis_port"
    printf "     %s apply %s --live %s   # after you have edited it\n\nCtrl-C stops everything.\n" "$weir" "$policy" "$work/live"
    wait
    exit
fi

echo
sed 's/^/    /' "$policy"
printf '\n1. One limit for both proxies. Ada takes turns between them, and gets five in all.\n\n'
send ada 5 A B A B A B A

printf '\n2. Redis is killed. Proxy A remembers that Ada has nothing left, and limits Bob by itself.\n\n'
kill "$redis_pid"
wait "$redis_pid" || true
send ada 0 A
await_log 'Redis is unavailable'
send bob 5 A A A A A A

printf '\n3. Redis is back, and empty. A tells it what Bob had, so B refuses him too. Eve starts afresh.\n\n'
start_redis
await_log 'Redis is back'
sleep 2.5
send bob 0 B
send eve 5 A B A B A B

printf '\n4. The limit is raised to eight, with no restart. Eve keeps her count, and gets three more.\n\n'
sed 's/limit: 5/limit: 8/' "$policy" >"$work/raised.yaml"
"$weir" apply "$work/raised.yaml" --live "$work/live" | sed 's/^/    /'
await "$weir" status "$work/raised.yaml" --redis "redis://127.0.0.1:$redis_port"
send eve 3 A B A B

printf '\nThat is all; stopping everything. "make run" leaves these servers up for curl.\n'
