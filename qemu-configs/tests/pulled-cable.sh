#!/bin/sh
# Data moves again after a cable has been pulled and plugged in. This test passes.
# To run all the tests in this folder:
#   qibemu test --tests . --logs /tmp/logs
#
# qibemu: nodes = 2
# qibemu: timeout = 300
set -eu
# shellcheck source=lab/guest/qibemu.sh
. qibemu.sh

downed=$(counter node2 link_downed)
qibemu ctl link down node2
wait_port node2 down
wait_counter node2 link_downed $((downed + 1))

qibemu ctl capture start replugged.pcapng
qibemu ctl link up node2
wait_port node2 active
wait_until ping -c 1 -W 1 node2
run_pair node2 qibemu-datacheck --op send --max-size 64
qibemu ctl capture stop
