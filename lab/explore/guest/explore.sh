# shellcheck shell=bash
# The functions of a test that `qibemu explore` has written. Such a test runs on node1, and calls these in turn:
#
#   begin NODES WORKLOAD ...    starts the workloads
#   step SECONDS 'COMMANDS'     runs the commands in the background, so long after begin
#   start_over                  waits for the steps, so that the next ones count from now
#   settle                      waits for the steps, and checks that all is well
#
# A workload may fail while steps are under way, but must never see a wrong byte.

state=/tmp/explore
# The seconds for which a wait may last.
patience=${patience:-60}
moment=$((patience / 5))
# The limits of turns, in tenths of a second. Some end a program early, and one outlasts the kernel's own timeouts.
turn_limits=("$patience" $((patience / 4)) $((patience * 2)) $((patience / 2)) $((patience / 4)))
# Explore sets this while it cuts a plan down, since most of those tries would only sit out a hang.
[[ -z ${in_haste:-} ]] || patience=$((patience / 3))
wrong_data='wrong data byte|data mismatch|guard byte|byte at offset|is 0x\w+, not 0x| differ: |wrong answer'

# ---- What happens on one node. `within NODE FUNCTION ...` runs it there.

within() {
    ${time_limit:+timeout "$time_limit"} on "$1" bash -c ". $state/library; \"\$@\"" explore "${@:2}"
}

# Prints the IDs of the programs that have the adapter open.
list_programs() {
    find /proc/[0-9]*/fd -lname '/dev/infiniband/*' 2>/dev/null | cut -d/ -f3 | uniq
}

kill_programs() {
    list_programs | xargs -r kill -KILL 2>/dev/null
}

kill_one_program() {
    list_programs | shuf -n 1 | xargs -r kill -KILL 2>/dev/null
}

# Removes a module, after those that need it.
remove() {
    local holder
    for holder in /sys/module/"$1"/holders/*; do [[ ! -e $holder ]] || remove "${holder##*/}" || return; done
    [[ ! -e /sys/module/$1/initstate ]] || rmmod "$1" || { kill_programs && sleep 0.2 && rmmod "$1"; }
}

# ARP tries for as long as usual, but five times as often, so that more of it meets the steps.
hasten_arp() {
    sysctl -qw net.ipv4.neigh.ib0.{retrans_time_ms=200,mcast_solicit=15}
}

add_address() {
    ip address replace "10.73.22.${HOSTNAME#node}/24" broadcast + dev ib0
}

# Loads what is missing, and gives ib0 its mode and its address.
restore() {
    xargs modprobe --all <$state/modules
    # The driver would first spend 5 s on reading the cable's module.
    qibemu-poll 1
    [[ ! -e $state/mode ]] || cat $state/mode >/sys/class/net/ib0/mode
    hasten_arp
    add_address
    ip link set ib0 up
}

# reload MODULE SECONDS. A module that is in use at that moment stays.
reload() {
    remove "$1"
    sleep "$2"
    restore
}

# unbind SECONDS. The driver waits for the programs that have the adapter open.
unbind() {
    local driver=/sys/bus/pci/drivers/ib_qib function
    function=$(basename $driver/0000:*)
    echo "$function" >$driver/unbind || return
    sleep "$1"
    echo "$function" >$driver/bind
    restore
}

# Loads the driver anew, even if programs have to die for it.
restart() {
    for _ in 1 2 3 4 5; do remove ib_qib && break; done
    restore
}

take_down() {
    ip link set ib0 down
    sleep "$1"
    ip link set ib0 up
}

set_mode() {
    echo "$1" | tee $state/mode >/sys/class/net/ib0/mode
}

# In datagram mode, the link refuses what it cannot carry.
set_mtu() {
    ip link set ib0 mtu "$1"
}

drop_address() {
    ip address flush dev ib0
    sleep "$1"
    add_address
}

# add_child P_KEY SECONDS
add_child() {
    ip link add link ib0 name "child$$" up type ipoib pkey "$1" || return
    sleep "$2"
    ip link delete "child$$"
}

# The same through sysfs, which has one child for each P_Key.
add_legacy_child() {
    echo "$1" >/sys/class/net/ib0/create_child || return
    ip link set "ib0.${1#0x}" up
    sleep "$2"
    echo "$1" >/sys/class/net/ib0/delete_child
}

# run_opensm SECONDS SIGNAL. It takes the subnet over, and the built-in manager takes it back.
run_opensm() {
    OSM_CACHE_DIR=$state OSM_TMP_DIR=$state timeout --signal "$2" --kill-after 10 "$1" \
        opensm --priority 5 --log_file $state/opensm.log >/dev/null
}

# Prints the stack of each program that waits in the kernel, and cannot be interrupted.
show_stuck() {
    local status pid name
    ps -N --ppid 2 -o stat=,pid=,comm= | while read -r status pid name; do
        [[ $status != D* ]] || { echo "FAIL: a program hangs"$'\n'"$name on $HOSTNAME waits in" && cat "/proc/$pid/stack"; }
    done
}

# Prints each value in the kernel's cache that is not the port's own.
compare_cache() {
    local port=/sys/class/infiniband/qib0/ports/1 info prefix guids name value wanted
    info=$(smpquery -D portinfo 0 1) && prefix=$(sed -n 's/^GidPrefix:\.*//p' <<<"$info") &&
        guids=$(smpdump -D 0 0x14 | tr -d ' \n') || return
    while read -r _ _ name value; do
        case $name in
        state) wanted=$(<$port/state) wanted=${wanted%:*} ;;
        subnet_prefix) wanted=$prefix ;;
        gids/*) wanted=${prefix#0x}${guids:${name#*/}*16:16} value=${value//:/} ;;
        *) wanted=$(<"$port/$name") ;;
        esac
        [[ $value = "$wanted" ]] || echo "the port cache is stale in ${name%/*}"$'\n'"$HOSTNAME has $value for $name, not $wanted"
    done </proc/portcache
}

# ---- Workloads. One turn of a workload takes the numbers of a client, of a server and of a free TCP port, and ends within seconds.
# Its $variant is 0 for the usual traffic, and 1 to 3 for others.

# briefly NODE COMMAND ...
briefly() {
    on "node$1" timeout --signal KILL "${turn_limit}e-1" "${@:2}"
}

# The same for a server. It is killed first, so that its client has to do without it.
serve() {
    turn_limit=$((turn_limit * 3 / 4)) briefly "$@"
}

turn_ipoib() {
    ((variant % 2 == 0)) || briefly "$1" ip neighbour flush dev ib0
    briefly "$1" ping -c 10 -i 0.02 -W 1 -s $(($3 * 7919 % 20000)) -p 5aa5c3 "node$2"
    briefly "$1" sh -c "busybox wget -qO- http://node$2/library | cmp - $state/library &&
        busybox wget -qO- http://node$2/data | cmp - $state/data"
}

# converse CLIENT SERVER 'SERVER COMMAND' 'CLIENT COMMAND'. A client that comes too early is refused, and tries again.
converse() {
    serve "$2" sh -c "exec $3" &
    briefly "$1" sh -c "for try in 1 2 3 4 5; do sleep 0.1; $4 10.73.22.$2 && exit; done; false" && wait $!
}

turn_rdma_cm() {
    local server client
    case $variant in
    1) server="ucmatose -c 4 -C 2 -p $3" client="$server -s" ;;
    3) server=udaddy client='udaddy -s' ;;
    *) server="rping -V -C $((variant ? 500 : 5)) -S 4096 -p $3" client="$server -c -a" server+=' -s' ;;
    esac
    converse "$1" "$2" "$server" "$client"
}

# The checker has one request under way at a time, and perftest keeps the queues full.
turn_verbs() {
    if ((variant % 2)); then
        local kinds=(write send read) stream
        stream="ib_${kinds[$3 % 7 % 3]}_bw --port $3 --size 9000 --duration 2 --qp-timeout 15 --tx-depth 32 --CPU-freq"
        converse "$1" "$2" "$stream" "$stream"
        return
    fi
    local command=(qibemu-datacheck --tcp-port "$3" --seed "$3" --ack-timeout 15)
    local operations=('send write read' 'send-imm write-imm read atomic') operation options=()
    # Within one port, the checker's read of no bytes would meet a known bug each time.
    (($1 != $2)) || operations=("${operations[@]/read/atomic}")
    for operation in ${operations[variant / 2]}; do options+=(--op "$operation"); done
    serve "$2" "${command[@]}" &
    briefly "$1" "${command[@]}" --max-size $((variant ? 70000 : 9000)) "${options[@]}" "node$2" && wait $!
}

# mckey joins a group through rdma_cm, and waits 3 s. The pings go to a group that IPoIB has to join.
turn_multicast() {
    local sender status group=239.2.2.$(($3 % 250)) options=(-c $((variant + 1)))
    ((variant != 2)) || options+=(-o)
    briefly "$1" mckey -s -m "239.1.1.$(($3 % 3))" -b "10.73.22.$1" -C 5 "${options[@]}" &
    sender=$!
    briefly "$2" ip address add "$group/32" dev ib0 autojoin
    briefly "$1" ping -I ib0 -c 3 -i 0.2 -w 3 -L -s 1000 -p 5aa5c3 "$group"
    status=$?
    briefly "$2" ip address delete "$group/32" dev ib0
    wait $sender && return $status
}

turn_mad() {
    briefly "$1" bash -c ". $state/library; ask_subnet"
}

list_guids() {
    saquery -t 1000 NodeRecord | grep '_guid\|_id'
}

# The administrator's tables come in several segments. A node may be missing from one, but none may be new.
ask_subnet() {
    local guids
    guids=$(list_guids) || return
    grep -vxFf $state/guids <<<"$guids" | sed 's/^/wrong answer: /'
    { saquery -t 1000 PortInfoRecord && ibnetdiscover && perfquery; } >/dev/null
}

# NVMe over Fabrics, always from node1 to node2. Only one turn at a time has the disk, and it connects again if need be.
turn_storage() {
    { flock 3 && within node2 serve_storage && within node1 use_storage "$3"; } 3>$state/disk.lock
}

serve_storage() {
    local config=/sys/kernel/config/nvmet
    local subsystem=$config/subsystems/explore port=$config/ports/1
    [[ ! -e $port/subsystems/explore ]] || return 0
    modprobe nvmet-rdma && truncate --size 1M $state/store && mkdir -p $subsystem/namespaces/1 $port || return
    echo 1 >$subsystem/attr_allow_any_host
    echo $state/store >$subsystem/namespaces/1/device_path
    echo 1 | tee $subsystem/namespaces/1/{buffered_io,enable}
    echo rdma >$port/addr_trtype && echo ipv4 >$port/addr_adrfam && echo 4420 >$port/addr_trsvcid &&
        echo 10.73.22.2 >$port/addr_traddr && ln -s $subsystem $port/subsystems
}

use_storage() {
    local disks target=transport=rdma,traddr=10.73.22.2,trsvcid=4420,nqn=explore,queue_size=16,reconnect_delay=1
    [[ -e /sys/class/nvme/nvme0 ]] || { modprobe nvme-rdma && echo $target >/dev/nvme-fabrics; } || return
    disks=(/dev/nvme*n1)
    [[ -b ${disks[0]} ]] && qibemu-diskcheck write "${disks[0]}" "$1" $((1 << 20)) &&
        qibemu-diskcheck compare "${disks[0]}" "$1" $((1 << 20))
}

end_storage() {
    local controller config=/sys/kernel/config/nvmet
    for controller in /sys/class/nvme/*/delete_controller; do [[ ! -e $controller ]] || echo 1 >"$controller"; done
    [[ ! -e $config/ports/1 ]] || { rm -f $config/ports/1/subsystems/*; rmdir $config/ports/1 $config/subsystems/explore{/namespaces/1,}; }
}

# turn WORKLOAD CLIENT SERVER NUMBER VARIANT LIMIT
turn() {
    local index=0 variant=$5 turn_limit=$6
    until [[ ${checked[index]} = "$1" ]]; do ((++index)); done
    "turn_$1" "$2" "$3" $((10000 + ($4 % 300 * 8 + $2 - 1) * 8 + index)) &>>"$state/$1.output" </dev/null
}

# keep_working WORKLOAD CLIENT runs turns until it is told to stop. Their variants, limits and servers have cycles of
# different lengths, so that they meet in all ways.
keep_working() {
    local count=0 passed=0 number server
    until [[ -e $state/stop ]]; do
        number=$((count++ + $2 * 7)) server=$(($2 % nodes + 1))
        # Queue pairs on one port take a way of their own through the kernel.
        [[ $((number % 3)) != 0 || $1 != @(rdma_cm|verbs) ]] || server=$2
        turn "$1" "$2" "$server" $number $((number % 4)) "${turn_limits[number % 5]}" && ((++passed))
        sleep 0.1
    done
    log "$1 passed $passed of $count turns from node$2"
}

# Ends once a turn has passed from each node.
flows() {
    local client number
    for ((client = 1; client <= nodes; client++)); do
        number=150
        until turn "$1" $client $((client % nodes + 1)) $number 0 "${turn_limits[number % 2 * 2]}"; do
            ((++number)) && sleep 0.2
        done &
    done
    wait
}

end_turns() {
    pkill --full '^timeout --signal KILL [0-9]+e-1 (ping|sh) '
    kill_programs
}

# ---- What steps call on node1.

# A change through the built-in manager, which refuses while another is master or the port is away.
sm() {
    local refusal deadline=$((SECONDS + patience))
    until refusal=$(qibemu ctl sm "$@" 2>&1); do
        ((SECONDS <= deadline)) || { echo "$refusal" && return 1; }
        sleep 0.5
    done
}

# fault SECONDS KIND OPTION ...
fault() {
    local name=step$BASHPID
    qibemu ctl fault add "${@:2}" --name $name >/dev/null || echo "qibemu refuses the fault ${*:2}" >$state/refused
    sleep "$1"
    qibemu ctl fault clear $name >/dev/null
}

# ---- The test itself.

log() {
    local now=$((${EPOCHREALTIME/./} - started))
    printf '%3d.%02d %s\n' $((now / 1000000)) $((now / 10000 % 100)) "$*"
}

# The first line names the failure, and the rest is for the reader.
give_up() {
    echo "FAIL: $1"
    exit 1
}

on_each() {
    local number pid pids=() status=0
    for ((number = 1; number <= nodes; number++)); do
        within "node$number" "$@" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
    return $status
}

# Fails if a program hangs, or if a node does not answer.
check_hangs() {
    local number stuck=
    for ((number = 1; number <= nodes; number++)); do
        stuck+=$(time_limit=$moment within "node$number" show_stuck </dev/null)$'\n' ||
            give_up "node$number does not answer"
    done
    [[ $stuck != *FAIL:* ]] || give_up "${stuck#*FAIL: }"
}

# Takes what to say if these processes do not end. The file $last_words may tell why.
await() {
    local pid deadline=$((SECONDS + patience))
    for pid in "${@:2}"; do
        while kill -0 "$pid" 2>/dev/null; do
            if ((SECONDS > deadline)); then
                check_hangs
                check_data
                give_up "$1"$'\n'"$(tail -n 8 "${last_words:-/dev/null}")"
            fi
            sleep 0.1
        done
    done
}

check_data() {
    local workload wrong
    for workload in "${checked[@]}"; do
        ! wrong=$(grep -sE -m 3 "$wrong_data" "$state/$workload.output") || give_up "$workload has seen wrong data"$'\n'"$wrong"
    done
}

prepare() {
    for module in ib_qib ib_uverbs ib_umad rdma_ucm ib_ipoib portcache; do
        [[ ! -e /sys/module/$module/initstate ]] || echo $module
    done >$state/modules
    list_guids >$state/guids
    hasten_arp
    seq 100000 >$state/data
    sysctl -qw net.ipv4.icmp_echo_ignore_broadcasts=0
    busybox httpd -h $state </dev/null &>/dev/null
}

begin() {
    local number workload
    nodes=$1 checked=("${@:2}") workers=() steps=()
    # IPoIB is there whatever runs, and most steps disturb it.
    [[ " $* " = *' ipoib '* ]] || checked=(ipoib "${checked[@]}")
    for ((number = 1; number <= nodes; number++)); do
        on "node$number" install -D /dev/stdin $state/library <"${BASH_SOURCE[0]}" || exit
    done
    on_each prepare || exit
    [[ -z ${in_haste:-} ]] || on_each sysctl -qew kernel.softlockup_panic=1 kernel.panic_on_rcu_stall=1
    started=${EPOCHREALTIME/./}
    for workload in "${@:2}"; do
        for ((number = 1; number <= nodes; number++)); do
            keep_working "$workload" $number &
            workers+=($!)
        done
    done
}

step() {
    local wait
    printf -v wait %.0f "${1}e6" || exit
    wait=$((wait + started - ${EPOCHREALTIME/./}))
    ((wait <= 0)) || sleep "${wait}e-6"
    log "$2"
    eval "$2; wait" </dev/null &
    steps+=($!)
}

start_over() {
    await 'a step does not end' "${steps[@]}"
    started=${EPOCHREALTIME/./} steps=()
}

# The core reads the port again in the background, so the cache may lag a little.
check_cache() {
    local stale deadline=$((SECONDS + moment))
    until stale=$(on_each compare_cache 2>&1) && [[ -z $stale ]]; do
        ((SECONDS <= deadline)) || give_up "$stale"
        sleep 0.5
    done
}

settle() {
    local workload number checks=()
    await 'a step does not end' "${steps[@]}"
    [[ ! -e $state/refused ]] || give_up "$(<$state/refused)"
    log 'the steps have ended'
    : >$state/stop
    # Steps that overlap may each have undone part of the other's work. A peer's address may have changed too.
    on_each eval 'end_turns; restore; ip neighbour flush dev ib0' &
    await 'the modules do not load' $!
    await 'a workload does not end' "${workers[@]}"
    check_data
    for workload in "${checked[@]}"; do
        flows "$workload" &
        checks+=($!)
    done
    for number in "${!checked[@]}"; do
        last_words=$state/${checked[number]}.output await "${checked[number]} does not work again" "${checks[number]}"
    done
    check_data
    log 'traffic flows'
    ! grep -q portcache $state/modules || check_cache
    # The host would wait a minute for a target that has gone first.
    within node1 end_storage && within node2 end_storage &
    await 'storage does not disconnect' $!
    log 'all holds'
}
