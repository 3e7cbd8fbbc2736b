#!/bin/sh
# systemd-networkd on IPoIB: DHCP and a P_Key child between the first ports, then a bond over both of node1's.
# Run it in this folder, with a root that has systemd, udev, iproute2, ping and dnsmasq:
#     qibemu run --nodes 2 --board qle7342 --root ROOT -- ./check.sh
set -eu

configure() {
    node=$1 && shift
    # shellcheck disable=SC2016 # The other node expands it.
    on "$node" sh -ec 'rm -f /run/systemd/network/*; mkdir -p /run/systemd/network; cp "$@" /run/systemd/network
        systemctl restart systemd-networkd' configure "$@"
}
reach() {
    until ping -c 1 -W 1 "$1" >/dev/null 2>&1; do sleep 1; done
}
active_port() {
    cat "/sys/class/net/$(cat /sys/class/net/bond0/bonding/active_slave)/dev_port"
}

for node in node1 node2; do qibemu ctl sm set-pkeys $node 0xffff 0x8123; done
configure node2 node2/*
on node2 systemd-run dnsmasq --no-daemon --port=0 --leasefile-ro --no-ping --dhcp-range=192.168.1.100,192.168.1.199
configure node1 node1/1*
reach 192.168.1.2
ip -4 address show dynamic | grep 'inet 192.168.1.1[0-9][0-9]/24'
reach 192.168.2.2

configure node1 node1/2*
ip link delete ib.8123
until grep -qs "ib.* ib" /sys/class/net/bond0/bonding/slaves; do sleep 1; done
reach 192.168.1.2
before=$(active_port)
qibemu ctl link down node1:$((before + 1))
until [ "$(active_port)" != "$before" ]; do sleep 1; done
reach 192.168.1.2
echo "all holds"
