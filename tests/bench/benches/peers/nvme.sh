#!/bin/bash
# NVMe over Fabrics for the benchmark. Takes a step, and node2's address on the contender's wire.
set -eu
config=/sys/kernel/config/nvmet
subsystem=$config/subsystems/bench
port=$config/ports/1

case $1 in
serve)
    modprobe nvmet-rdma
    mkdir $subsystem $subsystem/namespaces/1 $port
    echo 1 >$subsystem/attr_allow_any_host
    echo /dev/ram0 >$subsystem/namespaces/1/device_path
    echo 1 >$subsystem/namespaces/1/enable
    echo rdma >$port/addr_trtype
    echo ipv4 >$port/addr_adrfam
    echo "$2" >$port/addr_traddr
    echo 4420 >$port/addr_trsvcid
    ln -s $subsystem $port/subsystems
    ;;
connect)
    modprobe nvme-rdma
    echo "transport=rdma,traddr=$2,trsvcid=4420,nqn=bench,queue_size=32,keep_alive_tmo=60" >/dev/nvme-fabrics
    until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
    ;;
disconnect)
    echo 1 >/sys/class/nvme/nvme0/delete_controller
    while [ -e /sys/class/nvme-subsystem/nvme-subsys0 ]; do sleep 0.1; done
    ;;
stop)
    rm $port/subsystems/bench
    rmdir $port $subsystem/namespaces/1 $subsystem
    ;;
esac
