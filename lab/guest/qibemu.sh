# shellcheck shell=sh
# Functions for a test in a guest. sh and bash find them with `. qibemu.sh`.
# One that cannot do its job ends the script, so a test fails even without `set -e`.

# Takes kselftest's exit code, its word and a reason. The host quotes the last line, so no trace may follow it.
qibemu_end() {
    set +x
    echo "$2: $3" >&2
    exit "$1"
}

# In a subshell, as of $(counter ...), `exit` would end only that. While something is awaited, it should.
trap 'exit 1' USR1
fail() {
    set +x
    (qibemu_end 1 FAIL "$*") || [ "${qibemu_is_trying:-}" ] || kill -USR1 $$
    exit 1
}
xfail() { qibemu_end 2 XFAIL "$*"; }
xpass() { qibemu_end 3 XPASS "$*"; }
skip() { qibemu_end 4 SKIP "$*"; }

# Takes what is awaited, in words, and a command to repeat until it succeeds.
qibemu_wait() {
    qibemu_awaited=$1
    shift
    IFS=. read -r qibemu_start _ </proc/uptime
    until qibemu_output=$(qibemu_is_trying=yes && "$@" 2>&1); do
        IFS=. read -r qibemu_now _ </proc/uptime
        [ $((qibemu_now - qibemu_start)) -le "${WAIT_TIMEOUT:-60}" ] ||
            fail "waited ${WAIT_TIMEOUT:-60} s for $qibemu_awaited${qibemu_output:+; last seen: $qibemu_output}"
        sleep 0.1
    done
}

# wait_until COMMAND ...
wait_until() {
    [ $# -ge 1 ] || fail 'usage: wait_until COMMAND ...'
    qibemu_wait "'$*' to succeed" "$@"
}

# Takes NODE[:PORT] and a file in that port's folder of sysfs. With no PORT, it is the first that has a cable.
# A distribution may have renamed the device.
qibemu_read() {
    case $1 in *:*) ;; *) set -- "$1:" "$2" ;; esac
    # shellcheck disable=SC2016 # The other node expands it.
    on "${1%:*}" sh -c 'cat /sys/bus/pci/drivers/ib_qib/*/infiniband/*/ports/"${1:-$(cat /etc/qibemu-port)}/$2"' sh "${1#*:}" "$2"
}

qibemu_has_state() {
    qibemu_state=$(qibemu_read "$1" state) && echo "$qibemu_state" && echo "${qibemu_state#*: }" | grep -qix -- "$2"
}

# wait_port NODE[:PORT] down|init|armed|active
wait_port() {
    if [ $# != 2 ] || ! echo "$2" | grep -qixE 'down|init|armed|active'; then
        fail 'usage: wait_port NODE[:PORT] down|init|armed|active'
    fi
    qibemu_wait "$1 to be $2" qibemu_has_state "$@"
}

# counter NODE[:PORT] NAME
counter() {
    [ $# = 2 ] || fail 'usage: counter NODE[:PORT] NAME'
    qibemu_read "$1" "counters/$2" || fail "cannot read the counter $2 of $1"
}

qibemu_has_count() {
    qibemu_count=$(counter "$1" "$2") && echo "$qibemu_count" && [ "$qibemu_count" -ge "$3" ]
}

# wait_counter NODE[:PORT] NAME LEAST
wait_counter() {
    [ $# = 3 ] || fail 'usage: wait_counter NODE[:PORT] NAME LEAST'
    counter "$1" "$2" >/dev/null
    qibemu_wait "$2 of $1 to reach $3" qibemu_has_count "$@"
}

# wait_log NODE REGEX
wait_log() {
    [ $# = 2 ] || fail 'usage: wait_log NODE REGEX'
    # shellcheck disable=SC2016 # The other node expands it.
    qibemu_wait "$1 to log '$2'" on "$1" sh -c 'dmesg --notime | grep -qE -- "$1"' sh "$2"
}

# Prints a line for each listener of a node, over TCP or rdma_cm.
qibemu_listeners() {
    on "$1" sh -c 'cat /proc/net/tcp*; rdma resource show cm_id; true' 2>/dev/null |
        awk '$4 == "0A" { print $2, $10 } /LISTEN/'
}

qibemu_has_listener() {
    qibemu_listeners "$1" | grep -qvxF -- "$qibemu_listening"
}

qibemu_listens_or_has_ended() {
    ! kill -0 "$qibemu_server" 2>/dev/null || qibemu_has_listener "$1"
}

# start_server NODE COMMAND ...
# Returns once the node has a new listener.
start_server() {
    [ $# -ge 2 ] || fail 'usage: start_server NODE COMMAND ...'
    qibemu_listening=$(qibemu_listeners "$1")
    on "$@" </dev/null &
    qibemu_server=$! qibemu_server_name="$2 on $1"
    qibemu_wait "$qibemu_server_name to listen" qibemu_listens_or_has_ended "$1"
    # A daemon succeeds at once, and leaves a child to listen.
    if ! kill -0 "$qibemu_server" 2>/dev/null; then
        wait_server
        qibemu_wait "$qibemu_server_name to listen" qibemu_has_listener "$1"
    fi
}

# Waits for the latest server to end, which it must with 0.
wait_server() {
    wait "${qibemu_server:?no server was started}" || fail "$qibemu_server_name exited with $?"
}

# run_pair NODE COMMAND ...
# Runs the command as a server on that node, and here as its client, with the node's name as one more argument.
run_pair() {
    start_server "$@"
    qibemu_peer=$1
    shift
    "$@" "$qibemu_peer" || fail "$1 exited with $?"
    wait_server
}
