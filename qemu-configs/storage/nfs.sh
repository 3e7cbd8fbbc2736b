#!/bin/bash
# NFS 4.2 over RDMA: node2 exports a folder, and node1 mounts it.
#   qibemu run --nodes 2 --cpus 2 --driver extended --package nfs-kernel-server -- ./nfs.sh
# shellcheck source=qemu-configs/storage/common.sh
. "$(dirname "$0")/common.sh"

folder=/tmp/nfs

serve() {
    need rpc.nfsd nfs-kernel-server
    load nfsd rpcrdma
    make_store
    mount -t nfsd nfsd /proc/fs/nfsd
    mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
    exportfs -i -o rw,fsid=0,no_root_squash,insecure "$host:${store%/*}"
    # With this record of its clients, the server need not wait for any to come back.
    start_daemon nfsdcld --foreground --debug --pipefsdir /run/rpc_pipefs
    await grep 'Starting event' "$daemons/nfsdcld.log"
    start_daemon rpc.mountd --foreground --no-tcp --no-udp
    rpc.nfsd --no-nfs-version 3 --rdma=20049 4
}

connect() {
    load nfsv4 rpcrdma
    mkdir -p $folder
    mount -t nfs -o vers=4.2,proto=rdma,port=20049 "$target:/" $folder
    ln -sf "$folder/${store##*/}" "$remote"
}

disconnect() {
    umount $folder
    unload rpcrdma
}

stop() {
    rpc.nfsd 0
    exportfs -au
    stop_daemons
    umount /proc/fs/nfsd /run/rpc_pipefs
    unload rpcrdma
}

main "$@"
