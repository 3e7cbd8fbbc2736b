# shellcheck shell=bash
# What the scripts in this folder share. Each defines four steps, and ends with `main "$@"`:
#
#   serve       on node2, the target: offers the file $store
#   connect     on node1, the host: links $remote to the disk or the file that this gives
#   disconnect  on node1
#   stop        on node2
#
# With the name of a step, a script takes that step. With no argument, it takes them all and compares every byte.
set -euo pipefail

store=/tmp/storage/store
remote=/tmp/remote
daemons=/tmp/daemons

# The IPoIB address of a node's port.
address() {
    echo "10.73.$((21 + $2)).$1"
}

# shellcheck disable=SC2034 # The scripts use these.
{
    host=$(address 1 1)
    target=$(address 2 1)
    ports=(/sys/class/infiniband/qib0/ports/*)
    ports=("${ports[@]##*/}")
}

# Loads these modules. As in kselftest, the exit code 4 says that this kernel cannot run the test.
load() {
    modprobe --dry-run --all "$@" || exit 4
    modprobe --all "$@"
}

# Runs a command until it succeeds.
await() {
    until "$@" >/dev/null 2>&1; do sleep 0.1; done
}

# A module is in use for a moment after its last connection has ended.
unload() {
    await modprobe --remove "$@"
}

# Runs a program in the background, until stop_daemons.
start_daemon() {
    mkdir -p $daemons
    setsid "$@" </dev/null >"$daemons/$1.log" 2>&1 &
    echo $! >"$daemons/$1.pid"
}

stop_daemons() {
    for file in "$daemons"/*.pid; do
        kill "$(<"$file")"
        await test ! -e "/proc/$(<"$file")/exe"
        rm "$file"
    done
}

make_store() {
    mkdir -p "${store%/*}"
    truncate --size 0 "$store"
    truncate --size "${STORE_SIZE:-8M}" "$store"
}

# On the host: writes the pattern of this seed, and reads it back.
check() {
    qibemu-diskcheck write "$remote" "$1"
    qibemu-diskcheck compare "$remote" "$1"
}

# On the target: the pattern of this seed must have arrived.
verify() {
    qibemu-diskcheck compare "$store" "$1"
}

main() {
    if (($#)); then
        "$@"
    else
        on node2 "$0" serve
        connect
        check 1
        on node2 "$0" verify 1
        disconnect
        on node2 "$0" stop
        echo 'all holds'
    fi
}
