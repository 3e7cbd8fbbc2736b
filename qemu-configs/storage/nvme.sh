#!/bin/bash
# NVMe over Fabrics: node2 serves a file as a namespace, and node1 connects to it.
# With --board qle7342 there is a path over each port, and the kernel joins them into one disk.
#   qibemu run --nodes 2 --cpus 2 --driver extended --package nvme-cli -- ./nvme.sh
# shellcheck source=qemu-configs/storage/common.sh
. "$(dirname "$0")/common.sh"

name=nqn.2014-08.org.example:store
config=/sys/kernel/config/nvmet
subsystem=$config/subsystems/$name

serve() {
    load nvmet-rdma
    make_store
    mkdir "$subsystem" "$subsystem/namespaces/1"
    echo 1 >"$subsystem/attr_allow_any_host"
    echo "$store" >"$subsystem/namespaces/1/device_path"
    echo 1 >"$subsystem/namespaces/1/buffered_io"
    echo 1 >"$subsystem/namespaces/1/enable"
    for port in "${ports[@]}"; do
        mkdir "$config/ports/$port"
        echo rdma >"$config/ports/$port/addr_trtype"
        echo ipv4 >"$config/ports/$port/addr_adrfam"
        address 2 "$port" >"$config/ports/$port/addr_traddr"
        echo 4420 >"$config/ports/$port/addr_trsvcid"
        ln -s "$subsystem" "$config/ports/$port/subsystems"
    done
}

connect() {
    need nvme nvme-cli
    load nvme-rdma
    for port in "${ports[@]}"; do
        nvme connect --transport rdma --traddr "$(address 2 "$port")" --trsvcid 4420 --nqn "$name" \
            --hostnqn nqn.2014-08.org.example:host --hostid 73220000-0000-4000-8000-000000000001 \
            --queue-size 16 --reconnect-delay 1
    done
    await link_disk
}

# The host may have other disks. With several paths, each also has a hidden one, which has no device.
link_disk() {
    for disk in /sys/block/nvme*; do
        device=/dev/${disk##*/}
        grep -qsx "$name" "$disk/device/subsysnqn" && [[ -b $device ]] && ln -sf "$device" "$remote" && return
    done
}

await_paths() {
    for state in /sys/class/nvme/*/state; do await grep -x live "$state"; done
}

disconnect() {
    nvme disconnect --nqn "$name"
    unload nvme-rdma
}

stop() {
    rm "$config"/ports/*/subsystems/*
    rmdir "$config"/ports/* "$subsystem/namespaces/1" "$subsystem"
    unload nvmet-rdma
}

main "$@"
