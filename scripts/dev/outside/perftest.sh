#!/bin/bash
# Runs each of perftest's tools, unmodified, between node2 and this node. Prints the outcome and the name of each run.

try() {
    local name outcome=passed server words=("$@" --CPU-freq --iters 100)
    name=$(IFS=, && echo "$*")
    on node2 timeout 60 "${words[@]}" </dev/null >/tmp/server 2>&1 &
    server=$!
    # An rdma_cm listener is no socket.
    # shellcheck disable=SC2016
    on node2 timeout 5 sh -c 'until [ "$(ss -Hltn; rdma resource show cm_id)" ]; do :; done' </dev/null
    timeout 60 "${words[@]}" node2 >/tmp/client 2>&1 || outcome=failed
    wait $server || outcome=failed
    [ $outcome = passed ] || { echo "$name:" && tail -n 5 /tmp/server /tmp/client; } >&2
    echo "$outcome $name"
}

for measure in bw lat; do
    # These spin on memory, and cannot sleep.
    try ib_write_$measure --connection=RC
    try ib_write_$measure --connection=UC
    for connection in RC UC UD; do
        try ib_send_$measure --connection=$connection --events
    done
    try ib_read_$measure --events
    try ib_atomic_$measure --atomic_type=FETCH_AND_ADD --events
    try ib_atomic_$measure --atomic_type=CMP_AND_SWAP --events
done
for tool in ib_write_bw ib_read_bw ib_send_bw; do
    for option in --bidirectional --rdma_cm --qp=4 --post_list=10 --mtu=256; do
        try $tool $option
    done
done
try ib_send_bw --use-srq
try ib_send_bw --connection=UD --mcg
try ib_send_bw --connection=XRC
try ib_write_bw --write_with_imm
try ib_write_bw --inline_size=64 --size=64
try ib_write_bw --odp
