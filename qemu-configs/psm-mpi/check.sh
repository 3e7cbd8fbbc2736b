#!/bin/sh
# Open MPI over PSM, with two ranks on each of two guests. Each rank checks every byte that the others send it.
#   qibemu run --nodes 2 --psm-mpi -- ./check.sh
set -eu

# Naming PSM makes the job fail where it would otherwise fall back to TCP. Ranks that share a vCPU must yield it.
mpirun --allow-run-as-root --host node1:2,node2:2 --mca plm_rsh_agent rsh --mca pml cm --mca mtl psm \
    --mca mpi_yield_when_idle 1 qibemu-mpicheck >/tmp/output

grep 'between 4 ranks: all intact' /tmp/output
[ "$(cat /sys/class/infiniband/qib0/ports/1/counters/port_rcv_data)" -gt 1000000 ]
[ "$(cat /sys/class/net/ib0/statistics/rx_bytes)" -lt 1000000 ]
echo 'all holds'
