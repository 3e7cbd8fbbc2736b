#!/bin/sh
# Open MPI over UCX between two guests. NetPIPE checks each message, and the counters show that verbs carried them,
# not IPoIB.
#   qibemu run --nodes 2 --package openmpi-bin,netpipe-openmpi,ucx-utils -- ./check.sh
set -eu

# mpirun starts the other rank with the lab's rsh. It would prefer UCX only on other makers' adapters.
mpirun.openmpi --allow-run-as-root --host node1,node2 --mca plm_ssh_agent rsh --mca pml ucx \
    --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any \
    -x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_NET_DEVICES=qib0:1 \
    NPopenmpi -i -u 1048576 -n 5 -o /tmp/netpipe.out 2>&1 | tee /tmp/output

grep -q '786433 bytes.*Integrity check passed' /tmp/output
[ "$(cat /sys/class/infiniband/qib0/ports/1/counters/port_rcv_data)" -gt 1000000 ]
[ "$(cat /sys/class/net/ib0/statistics/rx_bytes)" -lt 1000000 ]
echo 'all holds'
