//! The receive path.

layouts! {
    /// Receive settings of the whole chip.
    RcvCtrl {
        hold_when_full "dontDropRHQFull" 17:0 u32 = "For each context: when it is full, KDETH packets wait a while, as others always do in the model.";
        interrupt_enabled "IntrAvail" 37:20 u32 = "For each context: waiting packets may raise RcvAvail.";
        context_config "ContextCfg" 42:41 u8 = "0, 1 or 2 share the eager array among 6, 10 or 18 contexts.";
        tid_flows "TidFlowEnable" 43 = "Checks expected packets against RcvTIDFlowTable.";
        xrc_transport "XrcTypeCode" 46:44 u8 = "The top three opcode bits that mean XRC.", Inert;
        tail_updates "TailUpd" 47 = "Stores each context's RcvHdrTail at its RcvHdrTailAddr.";
        tid_redirect "TidReDirect" 63:48 u16 = "Steers expected packets to another context.", Absent;
    }

    /// Receive settings of one port.
    PortRcvCtrl {
        contexts "ContextEnable" 17:0 u32 = "For each context: it takes this port's packets. Its queues start afresh each time.";
        enabled "RcvIBPortEnable" 39 = "The port hands packets on to contexts. Port 2's bit also gives context 1 half of context 0's eager entries.";
        qp_map_enabled "RcvQPMapEnable" 40 = "RcvQPMapTable picks a packet's context.";
        pkey_check_disabled "RcvPartitionKeyDisable" 41 = "Packets of any partition pass.";
        reset_credits "RcvResetCredit" 42 = "Starts the count of link credits again.", Inert;
    }

    /// The queue pair that marks KDETH packets.
    RcvBthQp {
        qp "RcvBTHQP" 23:0 u32 = "The QP number; its lowest bit is not compared.";
    }

    /// Six entries of the table that bits 5:1 of the destination QP index.
    RcvQpMap {
        context_0 "RcvQPMapContext0" 4:0 u8 = "The context of this word's first entry.";
        context_1 "RcvQPMapContext1" 9:5 u8 = "The context of its second entry.";
        context_2 "RcvQPMapContext2" 14:10 u8 = "The context of its third entry.";
        context_3 "RcvQPMapContext3" 19:15 u8 = "The context of its fourth entry.";
        context_4 "RcvQPMapContext4" 24:20 u8 = "The context of its fifth entry.";
        context_5 "RcvQPMapContext5" 29:25 u8 = "The context of its sixth entry.";
    }

    /// Where multicast goes.
    RcvMulticastContext {
        context "RcvQpMcContext" 4:0 u8 = "The context that takes multicast packets.";
    }

    /// The partitions that a port is in, beside the default one.
    PartitionKeys {
        key_0 "PKey0" 15:0 u16 = "A partition key, or 0.";
        key_1 "PKey1" 31:16 u16 = "A second key, or 0.";
        key_2 "PKey2" 47:32 u16 = "A third key, or 0.";
        key_3 "PKey3" 63:48 u16 = "A fourth key, or 0.";
    }

    /// What a port's receiver is doing.
    RcvStatus {
        in_progress "RxPktInProgress" 0 = "A packet is on its way to memory.";
        blocking_context "DmaeqBlockingContext" 5:1 u8 = "The context whose full queue holds the port up.";
    }

    /// The blink times of the traffic LED.
    RcvPktLedCnt {
        off "OFFperiod" 31:0 u32 = "How long it stays dark, in 4 ns ticks.";
        on "ONperiod" 63:32 u32 = "How long it stays lit, in 4 ns ticks.";
    }

    /// One lane's share of the link's receive buffer.
    RxCredit {
        limit "RxMaxCreditVL" 11:0 u16 = "Its share, in 64-byte credits.";
        consumed "RxBufrConsumedVL" 27:16 u16 = "How much is in use, in 32-byte units.";
    }

    /// How long a packet may wait for an interrupt.
    RcvAvailTimeOut {
        reload "RcvAvailTOReload" 15:0 u16 = "The wait. Its unit is not known; the model takes 1 us.";
        remaining "RcvAvailTOCount" 31:16 u16 = "What is left of the wait.", Inert;
    }

    /// Software's end of a header queue.
    RcvHdrHead {
        head "RcvHeadPointer" 31:0 u32 = "The next entry that software will read, in 4-byte words.";
        packets "counter" 47:32 u16 = "Interrupt once this many entries wait; 0 asks for no interrupt at all.";
    }

    /// The state of one flow of expected packets.
    TidFlow {
        sequence "SeqNum" 10:0 u16 = "The sequence number that comes next.";
        generation "GenVal" 18:11 u8 = "The flow's current generation.";
        valid "FlowValid" 19 = "The flow is in use. Otherwise its packets land unchecked.";
        suppress_headers "HdrSuppEnabled" 20 = "Packets in sequence may skip the header queue.";
        keep_after_sequence_error "KeepAfterSeqErr" 21 = "Every packet after a gap gets a flagged entry, not just the first.";
        keep_on_generation_error "KeepOnGenErr" 22 = "Every packet of another generation gets a flagged entry, not just the first.";
        sequence_mismatch "SeqMismatch" 27 = "A packet came out of sequence, and no more land. Write 1 to clear.";
        generation_mismatch "GenMismatch" 28 = "A packet came with another generation. Write 1 to clear.";
    }
}
