#!/bin/bash
# RDS: node1 copies a file to node2 and back, partly in messages and partly by RDMA.
#   qibemu run --nodes 2 --cpus 2 --driver extended -- ./rds.sh
# shellcheck source=qemu-configs/storage/common.sh
. "$(dirname "$0")/common.sh"

serve() {
    load rds_rdma
    make_store
    start_daemon qibemu-rdscopy serve "$store" "$target"
    await grep ready "$daemons/qibemu-rdscopy.log"
}

connect() {
    load rds_rdma
    # RDS itself would say nothing, and never connect.
    [[ $(ibv_devinfo -v) = *MEM_MGT_EXTENSIONS* ]] || fail 'the adapter has no fast registration'
    make_store
}

check() {
    pattern write "$store" "$1"
    qibemu-rdscopy put "$store" "$host" "$target"
    make_store
    qibemu-rdscopy get "$store" "$host" "$target"
    pattern compare "$store" "$1"
}

# Only unloading ends a connection. That is not safe on kernels that give each connection a work queue of its own.
disconnect() {
    grep -q krds_cp_wq "$(modinfo --filename rds)" || unload rds_rdma
}

stop() {
    stop_daemons
    disconnect
}

main "$@"
