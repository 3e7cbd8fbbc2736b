# shellcheck shell=bash
# The goals of lessons 10 to 15, as they are tried in the guest. Each is a function that fails with a hint.
# The judge sets $guid and $board.

module=own7322
device=/sys/bus/pci/devices/$(lspci -D -d 1077:7322 | cut -d' ' -f1)
read -r bar _ <"$device/resource"
driver=/sys/bus/pci/drivers/$module
strict=/sys/module/$module/parameters
port=/sys/class/infiniband/own0/ports/1

# Runs a goal. A mistake comes first, since it may be why the goal is not met.
try() {
    local hint status
    hint=$("$@")
    status=$?
    ((status <= 1)) || exit $status
    ! is $strict/mistakes 1 || fail 'Mend the mistake above first.'
    ((status == 0)) || fail "$hint"
}

fail() {
    echo "$*"
    exit 1
}

is() {
    local text
    { read -r text <"$1"; } 2>/dev/null && [[ $text = "$2" ]]
}

soon() {
    local deadline=$((SECONDS + 8))
    until "$@"; do
        ((SECONDS <= deadline)) && ! is $strict/mistakes 1 || return
        sleep 0.05
    done
}

# The manager may fail for the driver's sake. Any other failure is the rig's.
ctl() {
    qibemu ctl "$@" >/dev/null || [[ $1 = sm ]] || exit 2
}

# Prints a register, and those of its fields that are not 0.
register() {
    qibemu ctl read node1 "$1"
}

# ---- Every lesson

is_bound() {
    [[ -e $device/driver ]]
}

binds() {
    insmod /tmp/$module.ko 2>&1 || fail 'The module does not load.'
    is_bound || fail 'probe() has returned an error. It returns 0 once all has gone well.'
}

has_bar_mapped() {
    grep -q "phys=$bar" /proc/vmallocinfo
}

# A claim has the same start as the BAR, and stands below it.
has_bar_claimed() {
    grep -A 1 ": ${device##*/}\$" /proc/iomem | tail -n 1 | grep -q "^ *$(printf %08x "$bar")-"
}

# Takes the start of a sentence.
check_nothing_is_held() {
    local held
    read -r held <$strict/held
    [[ -z $held ]] || fail "$1, what was taken at ${held/: / by } has not been given back."
    [[ ! -e /sys/class/infiniband/own0 ]] || fail "$1, own0 is still registered."
    [[ ! -e $device/msi_irqs ]] || fail "$1, the driver still has its vectors."
    ! has_bar_mapped || fail "$1, the BAR is still mapped."
    ! has_bar_claimed || fail "$1, the BAR is still claimed."
    is "$device/enable" 0 || fail "$1, the device is still enabled."
}

unbind() {
    echo "${device##*/}" >$driver/unbind
}

bind() {
    { echo "${device##*/}" >$driver/bind; } 2>/dev/null
}

leaves_nothing() {
    unbind
    check_nothing_is_held 'After remove()'
}

# Fails the first call of this lesson's file, then the second, and so on, until a probe has made fewer calls than that.
survives_failures() {
    local number call
    for ((number = 1; number <= 100; number++)); do
        echo $number >$strict/fail_in
        bind
        is $strict/fail_in 0 || break
        read -r call <$strict/failed
        ! is_bound || fail "${call/: /: When } fails, the probe still returns 0."
        check_nothing_is_held "${call/: /: When } fails"
        ! is $strict/mistakes 1 || return
    done
    echo 0 >$strict/fail_in
    is_bound || fail 'A second probe fails, though none of its calls was made to.'
    rmmod $module 2>&1
}

# ---- Lesson 10

claims_the_device() {
    ! is "$device/enable" 0 || fail 'The device is not enabled. Firmware has left it working, but a driver must not count on that.'
    has_bar_claimed || fail '/proc/iomem shows no owner of the BAR, so another driver could take it.'
    has_bar_mapped || fail 'The BAR is not mapped.'
}

reaches_the_chip() {
    is "$device/board" "${board:?}" || fail 'The file "board" does not show the number in Revision. Is chip->bar the start of BAR0?'
    [[ $(register IBCCtrlA_0) = *IBLinkEn* ]] || fail 'The link has not been started. Call start_chip() last.'
}

stops_the_chip() {
    leaves_nothing
    [[ $(register IBCCtrlA_0) != *IBLinkEn* ]] || fail 'After remove(), the link still runs. Call stop_chip() first.'
}

# ---- Lesson 11

first_irq() {
    local irqs=("$device"/msi_irqs/*)
    printf '%s\n' "${irqs[@]##*/}" | sort -n | head -n 1
}

has_a_handler() {
    local irqs=("$device"/msi_irqs/*)
    is "${irqs[0]}" msix || fail 'MSI-X is off. Call pci_alloc_irq_vectors().'
    ((${#irqs[@]} >= 2)) || fail 'The driver has one vector. Lesson 13 needs all VECTORS.'
    grep -vqx '\|(null)' "/sys/kernel/irq/$(first_irq)/actions" || fail 'LINK_VECTOR has no handler. Call request_irq() with the number that pci_irq_vector() gives.'
}

sees_the_link_come_up() {
    [[ $(register ErrMask_0) = *IBStatusChanged* ]] || fail 'ErrMask_0 does not let IBStatusChanged through.'
    [[ $(register IntMask) = *Err_0* ]] || fail 'IntMask does not let Err_0 through.'
    ((0x$(setpci -s "${device##*/}" COMMAND) & 4)) || fail 'The chip is no bus master, so its messages go nowhere. Call pci_set_master().'
    soon is "$device/state" Init || fail "The link is at Init, but link_changed() was last told $(<"$device/state"). $(why_not_told)"
}

why_not_told() {
    if [[ $(register ErrStatus_0) = *IBStatusChanged* ]]; then
        echo 'IBStatusChanged is still set: the handler must write it to ErrClear_0.'
    else
        echo 'The cause has been acknowledged. Does the handler schedule the work, and does the work call link_changed()?'
    fi
}

follows_the_cable() {
    ctl link down node1
    soon is "$device/state" Down || fail "The cable is out, but link_changed() was not told. $(why_not_told)"
    ctl link up node1
    soon is "$device/state" Init || fail "The cable is back, but link_changed() was not told. $(why_not_told)"
}

misses_no_change() {
    ctl link down node1
    soon is "$device/state" Down || fail "The cable is out again, but link_changed() was not told. $(why_not_told)"
    echo 1 >$strict/races
    ctl link up node1
    soon is "$device/state" Armed ||
        fail 'The link went to Armed just after the driver had looked, and the driver missed that. Acknowledge first, and look afterwards.'
}

has_declined_one() {
    ! grep -qx "last_unhandled $1 ms" "/proc/irq/$(first_irq)/spurious"
}

declines_a_spurious_interrupt() {
    local before
    before=$(sed -n 's/last_unhandled \(.*\) ms/\1/p' "/proc/irq/$(first_irq)/spurious")
    ctl fault add spurious-interrupt --node node1 --vector 0
    soon has_declined_one "$before" ||
        fail 'The handler has claimed an interrupt that had no cause. Return IRQ_NONE for that, so that the kernel can notice a stuck line.'
}

# ---- Lessons 12 and 13

# Asks so many questions, and prints how that went.
ask() {
    case $({ echo "$1" >"$device/ask"; } 2>&1) in
    '') echo answered ;;
    *'timed out') echo unanswered ;;
    *) echo wrong ;;
    esac
}

has_a_receiver() {
    [[ $(register RcvCtrl_0) = *RcvIBPortEnable* ]] || fail 'The receiver is off. Get the memory, and call enable_receiver().'
}

await_link() {
    soon is "$device/state" Init || fail 'The driver does not see the link come up. Does lesson 11 pass?'
}

receives() {
    await_link
    case $(ask "$1") in
    unanswered) fail 'An answer was sent, but receive_mad() did not return true within 2 s.' ;;
    wrong) fail "receive_mad() gave bytes that are not the answer. Only dma_sync_single_for_cpu() brings them into buffer->bytes." ;;
    esac
}

gives_buffers_back() {
    receives 40
    [[ $(register RcvEgrIndexHead0) = *0x28* || $(register RcvEgrIndexHead0) = *0x29* ]] ||
        fail 'RcvEgrIndexHead0 does not follow the packets, so the chip would run out of buffers after 2,047 of them.'
}

passes_over_a_failed_dma() {
    ctl fault add failed-dma --node node1 --transfer payload --first 1
    [[ $(ask 1) = unanswered ]] || fail "A packet's payload never reached memory, but receive_mad() took an old one for it. Look at RHF_UseEgrBfr."
    [[ $(ask 10) = answered ]] || fail 'After a packet with no payload, the next ones are not received.'
}

sent_count() {
    register TxDataPktCnt_0
}

is_answered() {
    local before
    await_link
    before=$(sent_count)
    case $(ask 1) in
    unanswered)
        [[ $(sent_count) != "$before" ]] || fail 'No packet has left. ask() must list the query, and call send_smp().'
        fail 'The switch has answered, but ask() returned -ETIMEDOUT. Is the query on the list before it is sent, and does the handler find it and wake it?'
        ;;
    wrong) fail 'ask() returned, but query->mad does not hold the answer.' ;;
    esac
}

serves_two_cpus() {
    local outcomes
    outcomes=$(for cpu in 0 1 0 1; do { taskset -pc $cpu $BASHPID >/dev/null && ask 50; } & done && wait)
    [[ $outcomes != *wrong* ]] || fail "A process got another's answer, or none at all."
    [[ $outcomes != *unanswered* ]] ||
        fail 'An answer was not handed out. Is each query listed before it is sent, and does the handler take every packet?'
}

has_lost_one() {
    qibemu ctl fault list --json | grep -q '"hits": *1'
}

times_out() {
    ctl fault add drop --node node1 --direction in --first 1
    ask 1 >/tmp/first &
    soon has_lost_one
    [[ $(ask 1) = answered ]] || fail 'One answer was lost, and the next did not reach its own query. Compare the transactions.'
    wait
    is /tmp/first unanswered || fail 'An answer was lost, but ask() did not return -ETIMEDOUT.'
}

# ---- Lesson 14

is_registered() {
    [[ -e $port ]] || fail "There is no $port. Give the device one port, and register it as \"own%d\"."
    ibstat own0 &>/dev/null || fail 'ibstat does not take own0 for an adapter. Set node_type.'
}

shows() {
    ibstat own0 | grep -qx "\s*$1: $2"
}

# expect NAME VALUE ADVICE
expect() {
    soon shows "$1" "$2" || fail "ibstat shows \"$(ibstat own0 | grep -m 1 -o "\b$1: .*")\" in place of \"$2\". $3"
}

shows_its_guid() {
    expect 'Node GUID' "${guid:?}" 'node_guid is big-endian.'
    expect 'Port GUID' "$guid" 'That is the second half of the GID, which is big-endian.'
    [[ $(<$port/gids/0) = fe80:0000:0000:0000:* ]] || fail "The GID is $(<$port/gids/0), and must start with fe80. It is big-endian."
}

shows_its_link() {
    await_link
    expect State Initializing 'The chip counts states from 0, and the core from 1.'
    expect 'Physical state' LinkUp 'Set phys_state.'
    expect Rate 40 'That is the product of active_width and active_speed.'
}

shows_each_change() {
    ctl link down node1
    expect State Down 'The cable is out. Read the chip at each call.'
    expect 'Physical state' Polling 'The cable is out.'
    ctl fault add lower-speed --node node1 --speed ddr
    ctl link up node1
    expect State Initializing 'The cable is back.'
    expect Rate 20 'The link has now trained at DDR.'
}

leaves_while_in_use() {
    local reader
    ctl fault add flap --node node1 --time 10ms --period 200ms
    while :; do ibstat; done &>/dev/null &
    reader=$!
    sleep 0.5
    unbind
    kill $reader
    ctl fault clear
    check_nothing_is_held 'After remove()'
}

# ---- Lesson 15

becomes_active() {
    insmod /tmp/portcache.ko
    soon is "$device/state" Active && return
    is "$device/state" Down && fail 'The driver does not see the link come up. Does lesson 11 pass?'
    ! is $port/lid 0x0 || fail 'The manager has not set a LID, or set_port_info() has not kept it. Is each request sent back as a response? IB_SMP_DIRECTION is big-endian already.'
    fail "The port has the LID $(<$port/lid), but stays at $(<"$device/state"). Move the link when the manager asks for Armed or Active."
}

has_cached() {
    grep -qx "own0 1 $1 $2" /proc/portcache
}

# expect_cached NAME VALUE EVENT
expect_cached() {
    soon has_cached "$1" "$2" ||
        fail "The cache has $(sed -n "s|^own0 1 $1 ||p" /proc/portcache) for $1, and not $2. Send IB_EVENT_$3 for port 1, once the port has changed."
}

cache_follows_the_state() {
    expect_cached state 4 PORT_ACTIVE
    ctl link down node1
    expect_cached state 1 PORT_ERR
    ctl link up node1
    expect_cached state 4 PORT_ACTIVE
}

cache_follows_the_lid() {
    ctl sm set-lid node1 0x120
    expect 'Base lid' 288 'The manager has set the LID 0x120, which is big-endian in PortInfo.'
    [[ $(register IBCCtrlB_0) = *IB_DLID=0x120\ * ]] || fail 'The chip does not have the new LID. Put it in IBCCtrlB_0.IB_DLID.'
    ctl sm set-lmc 2
    expect LMC 2 'The manager has changed it.'
    [[ $(register IBCCtrlB_0) = *IB_DLID_MASK=0xfffc* ]] || fail 'With an LMC of 2, IBCCtrlB_0.IB_DLID_MASK must leave out the low two bits of a LID.'
    expect_cached lid_mask_count 2 LID_CHANGE
}

cache_follows_the_pkeys() {
    ctl sm set-pkeys node1 0xffff 0x8001
    soon is $port/pkeys/1 0x8001 || fail "The port's second P_Key is $(<$port/pkeys/1), and not the manager's 0x8001. The table is big-endian."
    expect_cached pkeys/1 0x8001 PKEY_CHANGE
}

cache_follows_the_prefix() {
    ctl sm set-prefix fec0:0:0:1::
    expect_cached subnet_prefix 0xfec0000000000001 GID_CHANGE
}
