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
size=$((8 << 20))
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

fail() {
    echo "${0##*/}: $1" >&2
    exit "${2:-1}"
}

# Takes a program, and the package that has it.
need() {
    command -v "$1" >/dev/null || fail "there is no $1; add --package $2"
}

# Loads these modules. As in kselftest, the exit code 4 says that this kernel cannot run the test.
load() {
    modprobe --dry-run --all "$@" || fail 'the kernel needs the options of qibemu kconfig --storage' 4
    modprobe --all "$@"
}

# Runs a command until it succeeds.
await() {
    local deadline=$((SECONDS + 100))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "this did not succeed within 100 s: $*"
        sleep 0.1
    done
}

# A module is in use for a moment after its last connection has ended.
unload() {
    await modprobe --remove "$@"
}

# Runs a program in the background, until stop_daemons.
start_daemon() {
    mkdir -p $daemons
    : >"$daemons/$1.log"
    setsid "$@" </dev/null >>"$daemons/$1.log" 2>&1 &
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
    truncate --size $size "$store"
}

# Takes write or compare, a disk or a file, and a seed.
pattern() {
    qibemu-diskcheck "$@" $size
}

# Writes the pattern of this seed, and reads it back.
check() {
    pattern write "$remote" "$1"
    pattern compare "$remote" "$1"
}

# The pattern of this seed must have arrived.
verify() {
    pattern compare "$store" "$1"
}

# Refuses a step on the wrong node or out of its turn, since that could spoil the data.
take_step() {
    local node=node1 marker=/tmp/storage.connected
    case $1 in serve | verify | stop) node=node2 marker=/tmp/storage.serving ;; esac
    [[ $HOSTNAME = "$node" ]] || fail "$1 is a step for $node"
    case $1 in
    serve | connect) [[ ! -e $marker ]] || fail "$(<$marker) has taken the step $1 already" ;;
    *) [[ -e $marker && $(<$marker) = "${0##*/}" ]] || fail "$1 comes after serve and connect" ;;
    esac
    "$@"
    case $1 in
    serve | connect) echo "${0##*/}" >$marker ;;
    disconnect | stop) rm -f $marker "$remote" ;;
    esac
}

main() {
    case $#:${1-} in
    1:serve | 1:connect | 1:await_paths | 1:disconnect | 1:stop | 2:check | 2:verify) take_step "$@" ;;
    0:)
        on node2 "$0" serve
        take_step connect
        take_step check 1
        on node2 "$0" verify 1
        take_step disconnect
        on node2 "$0" stop
        echo 'all holds'
        ;;
    *) fail "the steps are connect, check SEED and disconnect on node1, and serve, verify SEED and stop on node2" ;;
    esac
}
