#!/bin/sh
# Makes rxe0, on an Ethernet cable that goes nowhere, and runs its arguments.
set -eu
modprobe -a rdma_rxe rdma_ucm veth
ip link add near type veth peer far
ip address add 10.74.0.1/24 dev near
ip link set far up
ip link set near up
until [ -z "$(ip address show dev near tentative)" ] && ip address show dev near | grep -q inet6; do sleep 0.2; done
rdma link add rxe0 type rxe netdev near
exec "$@"
