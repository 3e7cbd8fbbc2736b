#!/bin/bash
# NVMe over Fabrics: node2 serves a file as a namespace, on each of its ports, and node1 connects to it.
#   qibemu run --nodes 2 --cpus 2 --driver extended --package nvme-cli -- ./nvme.sh
# shellcheck source=qemu-configs/storage/common.sh
. "$(dirname "$0")/common.sh"

name=nqn.2014-08.org.example:store
config=/sys/kernel/config/nvmet
subsystem=$config/subsystems/$name
# A QLE7342 gives two paths, which the kernel joins into one disk.
ports=$(ls /sys/class/infiniband/qib0/ports)

target_address() {
    echo "10.73.$((21 + $1)).2"
}

serve() {
    load nvmet-rdma
    make_store
    mkdir "$subsystem" "$subsystem/namespaces/1"
    echo 1 >"$subsystem/attr_allow_any_host"
    echo "$store" >"$subsystem/namespaces/1/device_path"
    echo 1 >"$subsystem/namespaces/1/buffered_io"
    echo 1 >"$subsystem/namespaces/1/enable"
    for port in $ports; do
        mkdir "$config/ports/$port"
        echo rdma >"$config/ports/$port/addr_trtype"
        echo ipv4 >"$config/ports/$port/addr_adrfam"
        target_address "$port" >"$config/ports/$port/addr_traddr"
        echo 4420 >"$config/ports/$port/addr_trsvcid"
        ln -s "$subsystem" "$config/ports/$port/subsystems"
    done
}

connect() {
    load nvme-rdma
    for port in $ports; do
        nvme connect --transport rdma --traddr "$(target_address "$port")" --trsvcid 4420 --nqn "$name" \
            --hostnqn nqn.2014-08.org.example:host --hostid 73220000-0000-4000-8000-000000000001 \
            --queue-size 16 --reconnect-delay 1
    done
    await test -b /dev/nvme0n1
    ln -sf /dev/nvme0n1 "$remote"
}

await_paths() {
    for state in /sys/class/nvme/*/state; do await grep -x live "$state"; done
}

disconnect() {
    nvme disconnect --nqn "$name"
    modprobe --remove nvme-rdma
}

stop() {
    rm "$config"/ports/*/subsystems/*
    rmdir "$config"/ports/* "$subsystem/namespaces/1" "$subsystem"
    modprobe --remove nvmet-rdma
}

main "$@"
