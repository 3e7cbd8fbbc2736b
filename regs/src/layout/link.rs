//! The InfiniBand link controller.

layouts! {
    /// The state of a link.
    IbcStatusA {
        training_state "LinkTrainingState" 4:0 u8 = "0 Disabled, 1 LinkUp, 2-3 Polling, 4-5 Sleep, 8-19 training or recovery.";
        link_state "LinkState" 7:5 u8 = "0 Down, 1 Init, 2 Armed, 3 Active.";
        ddr "LinkSpeedActive" 8 = "The link runs at DDR.";
        four_lanes "LinkWidthActive" 9 = "The link is 4X, not 1X.";
        equaliser_failed "DDS_RXEQ_FAIL" 10 = "No setting of the equaliser gave a clean signal.";
        receive_lanes_reversed "IBRxLaneReversed" 12 = "The incoming lanes are wired in reverse.";
        send_lanes_reversed "IBTxLaneReversed" 13 = "The outgoing lanes are wired in reverse.";
        scrambling "ScrambleEn" 14 = "The link scrambles its data.";
        far_end_scrambles "ScrambleCapRemote" 15 = "The far end can scramble.";
        qdr "LinkSpeedQDR" 29 = "The link runs at QDR.";
        send_ready "TxReady" 30 = "The link controller can take a packet.";
        credit "TxCreditOk_VL" 39:32 u8 = "For each data lane: it has credit for a packet.";
    }

    /// What training and heartbeats found.
    IbcStatusB {
        round_trip "LinkRoundTripLatency" 25:0 u32 = "A heartbeat's round trip, in 4 ns ticks.";
        requested_emphasis "ReqDDSLocalFromRmt" 29:26 u8 = "The transmit setting that the far end asked for.";
        equaliser "RxEqLocalDevice" 31:30 u8 = "The receive equaliser setting in use.";
        crosstalk "heartbeat_crosstalk" 35:32 u8 = "For each lane: it heard the port's own heartbeat.";
        heartbeat_lost "heartbeat_timed_out" 36 = "The far end did not answer a heartbeat.";
        adaptation_started "ibsd_adaptation_timer_started" 37 = "The receiver has begun to adapt.";
        adaptation_expired "ibsd_adaptation_timer_reached_threshold" 38 = "Its time to adapt is over.";
        adaptation_debug "ibsd_adaptation_timer_debug" 39 = "A test output of the adaptation timer.";
    }

    /// Link commands and limits.
    IbcCtrlA {
        flow_control_period "FlowCtrlPeriod" 7:0 u8 = "The time between credit updates, in 128 ns units.", Inert;
        flow_control_mark "FlowCtrlWaterMark" 15:8 u8 = "The freed space that prompts a credit update, in KiB.", Inert;
        physical_command "LinkInitCmd" 18:16 u8 = "Acts once: 1 Disable, 2 Poll, 3 Sleep.";
        link_command "LinkCmd" 20:19 u8 = "Acts once: 1 Down, 2 Arm, 3 Active.";
        max_packet_words "MaxPktLen" 31:21 u16 = "The longest packet in or out, in 4-byte words with the ICRC.";
        physical_error_limit "PhyerrThreshold" 35:32 u8 = "The physical errors that make one integrity error.", Inert;
        overrun_limit "OverrunThreshold" 39:36 u8 = "The buffer overruns that make one excessive-overrun error.", Inert;
        highest_vl "NumVLane" 50:48 u8 = "The highest data lane in use.";
        quiet_training "IBStatIntReductionEn" 60 = "Steps within training raise no IBStatusChanged.", Inert;
        enabled "IBLinkEn" 61 = "The link controller runs. While it is clear there is no link.";
        sleep_when_down "LinkDownDefaultState" 62 = "A fallen link goes to Sleep, not Polling.";
        loopback "Loopback" 63 = "The port leaves its cable, trains with itself, and receives what it sends.";
    }

    /// What a link may train to, and the port's LID.
    IbcCtrlB {
        enhanced_training "IB_ENHANCED_MODE" 0 = "Negotiates speed as InfiniBand 1.2 does.", Inert;
        fastest_speed "SD_SPEED" 1 = "Tries the fastest allowed speed first.", Inert;
        sdr "SD_SPEED_SDR" 2 = "SDR is allowed.";
        ddr "SD_SPEED_DDR" 3 = "DDR is allowed.";
        qdr "SD_SPEED_QDR" 4 = "QDR is allowed.";
        widths "IB_NUM_CHANNELS" 6:5 u8 = "0 allows 1X, 1 allows 4X, and 3 either.";
        polarity_reversal "IB_POLARITY_REV_SUPP" 7 = "Corrects a lane whose two wires are swapped.", Inert;
        lane_reversal "IB_LANE_REV_SUPPORTED" 8 = "Corrects lanes that are wired in reverse.", Inert;
        receive_equaliser "SD_RX_EQUAL_ENABLE" 9 = "Tries equaliser settings in training.", Inert;
        adaptive_emphasis "SD_ADD_ENB" 10 = "Lets the far end choose the transmit setting.", Inert;
        emphasis_valid "SD_DDSV" 11 = "SD_DDS holds a choice.", Inert;
        emphasis "SD_DDS" 15:12 u8 = "The transmit setting to ask of the far end.", Inert;
        heartbeat "HRTBT_ENB" 16 = "Answers heartbeats.", Inert;
        automatic_heartbeat "HRTBT_AUTO" 17 = "Sends heartbeats by itself.", Inert;
        heartbeat_port "HRTBT_PORT" 25:18 u8 = "The port number that heartbeats carry.", Inert;
        send_heartbeat "HRTBT_REQ" 26 = "Sends one heartbeat.", Inert;
        filter_data_packets "IB_ENABLE_FILT_DPKT" 27 = "Filters data packets in the link controller.", Absent;
        lid "IB_DLID" 47:32 u16 = "The port's LID.";
        lid_mask "IB_DLID_MASK" 63:48 u16 = "The bits in which a unicast packet's DLID must equal IB_DLID.";
    }

    /// The margins around the signal test in training.
    IbcCtrlC {
        front_porch "IB_FRONT_PORCH" 4:0 u8 = "The wait before the test.";
        back_porch "IB_BACK_PORCH" 9:5 u8 = "The wait after the test.";
    }

    /// Training sequences to send by hand, and changes to the lanes.
    TrainingOut {
        send_test "TS_T_TX_VALID" 0 = "Sends a test sequence.";
        send_ts3 "TS_3_TX_VALID" 1 = "Sends a TS3 sequence.";
        vl_capability "VL_CAP" 3:2 u8 = "The port supports 2 to this power of data lanes.";
        credits_changed "CREDIT_CHANGE" 4 = "Makes the link controller read RxCreditVL again.";
        opcode "TS_TX_OPCODE" 12:11 u8 = "The operation in the test sequence.";
        speeds "TS_TX_SPEED" 15:13 u8 = "The speeds in the test sequence.";
        transmitter "TS_TX_TX_CFG" 47:32 u16 = "The transmitter setting in the test sequence.";
        receiver "TS_TX_RX_CFG" 63:48 u16 = "The receiver setting in the test sequence.";
    }

    /// The last training sequence received.
    TrainingIn {
        got_test "TS_T_RX_VALID" 0 = "A test sequence has arrived.";
        got_ts3 "TS_3_RX_VALID" 1 = "A TS3 sequence has arrived.";
        byte_a "TS_RX_A" 23:16 u8 = "Its first data byte.";
        byte_b "TS_RX_B" 31:24 u8 = "Its second data byte.";
        transmitter "TS_RX_TX_CFG" 47:32 u16 = "Its transmitter setting.";
        receiver "TS_RX_RX_CFG" 63:48 u16 = "Its receiver setting.";
    }

    /// The vendor's extensions to training.
    IbncModeCtrl {
        marked_ts1 "TSMEnable_send_TS1" 0 = "Sends the vendor's mark in TS1.";
        marked_ts2 "TSMEnable_send_TS2" 1 = "Sends the vendor's mark in TS2.";
        ignore_marks "TSMEnable_ignore_TSM_on_rx" 2 = "Ignores the mark when it arrives.";
        ts1_mark "TSMCode_TS1" 16:8 u16 = "The mark for TS1.";
        ts2_mark "TSMCode_TS2" 25:17 u16 = "The mark for TS2.";
        offer_scrambling "ScrambleCapLocal" 32 = "Offers to scramble.";
        ignore_far_scrambling "ScrambleCapRemoteMask" 33 = "Ignores the far end's offer to scramble.";
        assume_far_scrambling "ScrambleCapRemoteForce" 34 = "Acts as if the far end had offered to scramble.";
    }
}

impl IbcStatusA {
    /// The [`Self::training_state`] of a port that is switched off.
    pub const DISABLED: u8 = 0;
    /// The [`Self::training_state`] of a trained link.
    pub const LINK_UP: u8 = 1;
    /// The [`Self::training_state`] of a port in Polling.
    pub const POLLING: u8 = 2;
    /// The [`Self::training_state`] of a port in Sleep.
    pub const SLEEPING: u8 = 5;
    /// The [`Self::training_state`] of a link that retrains after errors.
    pub const RECOVERING: u8 = 12;
}

impl IbcCtrlA {
    /// The [`Self::physical_command`] that switches the port off.
    pub const DISABLE: u8 = 1;
    /// The [`Self::physical_command`] to enter Polling.
    pub const POLL: u8 = 2;
    /// The [`Self::physical_command`] to enter Sleep.
    pub const SLEEP: u8 = 3;
    /// The [`Self::link_command`] that takes the link down.
    pub const DOWN: u8 = 1;
    /// The [`Self::link_command`] from Init to Armed.
    pub const ARM: u8 = 2;
    /// The [`Self::link_command`] from Armed to Active.
    pub const ACTIVATE: u8 = 3;
}
