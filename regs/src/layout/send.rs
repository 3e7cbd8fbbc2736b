//! Send buffers, send DMA and the checks on outgoing packets.

layouts! {
    /// Send settings of the whole chip.
    SendCtrl {
        interrupt_when_free "SendIntBufAvail" 1 = "A free send buffer raises SendBufAvail.";
        shadow_enabled "SendBufAvailUpd" 2 = "Copies SendBufAvail to SendBufAvailAddr, on its rise and at each change.";
        special_trigger "SpecialTriggerEn" 4 = "The trigger word launches a packet, not the packet's last word.";
        disarm_buffer "DisarmSendBuf" 23:16 u8 = "The buffer that Disarm acts on.";
        shadow_threshold "AvailUpdThld" 28:24 u8 = "How many freed buffers a copy may wait for; the model never waits.", Inert;
        shadow_padded "SendBufAvailPad64Byte" 29 = "Pads each copy to 64 bytes.";
        disarm "Disarm" 31 = "Writing 1 frees a buffer and discards its packet.";
    }

    /// Where the send buffers lie.
    SendBufBase {
        small "BaseAddr_SmallPIO" 20:0 u32 = "The offset of the first small buffer.";
        large "BaseAddr_LargePIO" 52:32 u32 = "The offset of the first large buffer.";
    }

    /// How much the send buffers hold.
    SendBufSize {
        small "Size_SmallPIO" 11:0 u16 = "The bytes of a small buffer.";
        large "Size_LargePIO" 44:32 u16 = "The bytes of a large buffer.";
    }

    /// How many send buffers there are, without the two for VL15.
    SendBufCnt {
        small "Num_SmallBuffers" 8:0 u16 = "The number of small buffers.";
        large "Num_LargeBuffers" 37:32 u8 = "The number of large buffers.";
    }

    /// Send settings of one port.
    PortSendCtrl {
        abort_link "TxeAbortIbc" 0 = "Cuts off the packet that is on the link, and discards those behind it.";
        bypass_link "TxeBypassIbc" 1 = "Launched packets are discarded, not sent.";
        enabled "SendEnable" 3 = "Launched packets may leave.";
        ignore_stale_credits "ForceCreditUpToDate" 7 = "Sends without waiting for fresh credits.", Inert;
        sdma_cleanup "SDmaCleanup" 8 = "Its rise returns send DMA to the start of its ring.";
        sdma_interrupts "SDmaIntEnable" 9 = "Send DMA may raise its idle, progress and descriptor interrupts.";
        sdma_single_descriptor "SDmaSingleDescriptor" 10 = "Fetches one descriptor at a time.", Inert;
        sdma_enabled "SDmaEnable" 11 = "Send DMA is switched on.";
        sdma_halt "SDmaHalt" 12 = "Send DMA stands still. Its rise is answered with SDmaHaltErr.";
        drain_launched "TxeDrainLaFifo" 13 = "Discards the packets that wait for a lane.";
        drain_ready "TxeDrainRmFifo" 14 = "Discards the packets that wait for the link.";
        vl_arbitration "IBVLArbiterEn" 15 = "Lanes take turns by the priority tables, not in launch order.";
    }

    /// Whether a port's send queues are empty.
    TxeStatus {
        data_lanes_empty "LaFifoEmpty_VL" 7:0 u8 = "For each data lane: no launched packet waits.";
        vl15_empty "LaFifoEmpty_VL15" 15 = "No launched VL15 packet waits.";
        ready_empty "RmFifoEmpty" 30 = "No packet waits for the link.";
        link_idle "TXE_IBC_Idle" 31 = "No packet is on its way out.";
    }

    /// The size and the generation of a send DMA ring.
    SendDmaLenGen {
        descriptors "Length" 15:0 u16 = "The number of descriptors in the ring.";
        generation "Generation" 17:16 u8 = "The generation of the first lap.";
        check_generation "GenerationCheck" 18 = "Descriptors' generations are checked. Its rise loads Generation.";
    }

    /// A plain number in the low 16 bits.
    Low16 {
        value "Value" 15:0 u16 = "The value.";
    }

    /// How far send DMA has come.
    SendDmaHead {
        done "SendDmaHead" 15:0 u16 = "The first descriptor that is not done.";
        fetched "InternalSendDmaHead" 47:32 u16 = "The first descriptor that has not been fetched.";
    }

    /// The inner state of send DMA, which drivers print after an error.
    SendDmaStatus {
        split_descriptor "SplFifoDescIndex" 15:0 u16 = "The descriptor at the front of the launch queue.";
        split_buffer "SplFifoBufNum" 23:16 u8 = "The send buffer at the front of the launch queue.";
        split_full "SplFifoFull" 24 = "The launch queue is full.";
        split_empty "SplFifoEmpty" 25 = "The launch queue is empty.";
        split_disarmed "SplFifoDisarmed" 26 = "The buffer at its front was disarmed.";
        split_ready "SplFifoReadyToGo" 27 = "The buffer at its front is whole.";
        reading_descriptor "ScbFetchDescFlag" 28 = "The oldest open read is for a descriptor.";
        read_valid "ScbEntryValid" 29 = "The fields about the oldest open read hold.";
        no_reads "ScbEmpty" 30 = "No PCIe read is open.";
        reads_full "ScbFull" 31 = "No more PCIe reads can be opened.";
        reply_tag "RpyTag_7_0" 39:32 u8 = "The tag of the last PCIe completion.";
        reply_address "RpyLowAddr_6_0" 46:40 u8 = "The low address bits of the last PCIe completion.";
        read_descriptor "ScbDescIndex_13_0" 60:47 u16 = "The descriptor that the oldest open read serves.";
        halted "InternalSDmaHalt" 61 = "The engine has halted.";
        halting "HaltInProg" 62 = "The engine is coming to a halt.";
        draining "ScoreBoardDrainInProg" 63 = "The engine waits for its open reads to end.";
    }

    /// Which checks a port makes on packets from the buffers in SendCheckMask.
    SendChecks {
        too_small "PacketTooSmall_En" 0 = "A packet must hold all its headers.";
        raw "RawIPV6_En" 1 = "Raw packets are refused.";
        slid "SLID_En" 2 = "The source LID must be the port's.";
        qp "BTHQP_En" 3 = "A packet that must be KDETH has to go to RcvBTHQP.";
        pkey "PKey_En" 4 = "The partition must be one of the port's.";
    }

    /// Which header checks failed.
    SendSymptoms {
        too_small "PacketTooSmall" 0 = "A packet ended inside its headers.";
        raw "RawIPV6" 1 = "A packet was raw.";
        slid "SLIDFail" 2 = "A source LID was not the port's.";
        qp "QPFail" 3 = "A packet that had to be KDETH went to another QP.";
        pkey "PkeyFail" 4 = "A partition was not one of the port's.";
        grh "GRHFail" 5 = "A packet had a GRH, from a buffer in SendGRHCheckMask.";
        not_kdeth "NonKeyPacket" 6 = "A packet was not KDETH, from a buffer outside SendIBPacketMask.";
    }

    /// One entry of a lane arbitration table.
    VlWeight {
        weight "Weight" 7:0 u8 = "How much the lane may send in its turn, in 64-byte units.";
        vl "VirtualLane" 18:16 u8 = "The lane.";
    }
}
