//! Interrupts, and the errors that feed them.

use crate::ids::{Context, Port};

layouts! {
    /// The causes of an interrupt.
    Interrupts {
        receive_available "RcvAvail" 17:0 u32 = "For each context: packets wait in its header queue.";
        send_buffer_available "SendBufAvail" 23 = "A send buffer is free while SendIntBufAvail is set.";
        send_done_0 "SendDone_0" 24 = "Port 1 sent a packet that asked for an interrupt.";
        send_done_1 "SendDone_1" 25 = "Port 2 sent a packet that asked for an interrupt.";
        gpio "AssertGPIO" 28 = "GPIOStatus has an enabled bit set.";
        device_error "Err" 29 = "ErrStatus has an enabled bit set.";
        port_error_0 "Err_0" 30 = "ErrStatus_0 has an enabled bit set.";
        port_error_1 "Err_1" 31 = "ErrStatus_1 has an enabled bit set.";
        receive_urgent "RcvUrg" 49:32 u32 = "For each context: a KDETH packet asked for an interrupt.";
        sdma_cleanup_done_0 "SDmaCleanupDone_0" 56 = "Port 1's send DMA has cleaned up.";
        sdma_cleanup_done_1 "SDmaCleanupDone_1" 57 = "Port 2's send DMA has cleaned up.";
        sdma_idle_0 "SDmaIdleInt_0" 58 = "Port 1's send DMA ring has drained and stayed empty.";
        sdma_idle_1 "SDmaIdleInt_1" 59 = "Port 2's send DMA ring has drained and stayed empty.";
        sdma_progress_0 "SDmaProgressInt_0" 60 = "Port 1's send DMA has done SendDmaDescCnt descriptors.";
        sdma_progress_1 "SDmaProgressInt_1" 61 = "Port 2's send DMA has done SendDmaDescCnt descriptors.";
        sdma_0 "SDmaInt_0" 62 = "Port 1's send DMA has done a descriptor that asked for an interrupt.";
        sdma_1 "SDmaInt_1" 63 = "Port 2's send DMA has done a descriptor that asked for an interrupt.";
    }

    /// The MSI-X vectors of twelve causes: word n serves IntStatus bits 12n to 12n + 11.
    IntRedirect {
        vector_0 "vec0" 4:0 u8 = "The vector of bit 12n.";
        vector_1 "vec1" 9:5 u8 = "The vector of bit 12n + 1.";
        vector_2 "vec2" 14:10 u8 = "The vector of bit 12n + 2.";
        vector_3 "vec3" 19:15 u8 = "The vector of bit 12n + 3.";
        vector_4 "vec4" 24:20 u8 = "The vector of bit 12n + 4.";
        vector_5 "vec5" 29:25 u8 = "The vector of bit 12n + 5.";
        vector_6 "vec6" 34:30 u8 = "The vector of bit 12n + 6.";
        vector_7 "vec7" 39:35 u8 = "The vector of bit 12n + 7.";
        vector_8 "vec8" 44:40 u8 = "The vector of bit 12n + 8.";
        vector_9 "vec9" 49:45 u8 = "The vector of bit 12n + 9.";
        vector_10 "vec10" 54:50 u8 = "The vector of bit 12n + 10.";
        vector_11 "vec11" 59:55 u8 = "The vector of bit 12n + 11.";
    }

    /// Errors that belong to no one port.
    DeviceErrors {
        eager_full "RcvEgrFullErr" 12 = "A payload was lost for want of an eager buffer.";
        header_queue_full "RcvHdrFullErr" 13 = "A packet was lost for want of a header queue entry.";
        sdma_buffer_shared "SDmaBufMaskDuplicateErr" 25 = "Both send DMA engines were given one buffer.";
        sdma_wrong_port "SDmaWrongPortErr" 26 = "A send DMA packet's PBC names the other port.";
        special_trigger "SendSpecialTriggerErr" 27 = "The trigger word was wrong, or came before the packet was whole.";
        arm_launch "SendArmLaunchErr" 35 = "A send buffer was written while its packet waited to leave.";
        vl_mismatch "SendVLMismatchErr" 36 = "A packet's PBC and LRH name different lanes.";
        context_shared "RcvContextShareErr" 52 = "A receive context was enabled on both ports.";
        invalid_eeprom_command "InvalidEEPCmdErr" 53 = "The serial flash interface got an unknown command.";
        vl15_in_data_buffer "SBufVL15MisUseErr" 55 = "A VL15 packet was put in a data buffer.";
        sdma_vl15 "SDmaVL15Err" 56 = "A send DMA packet's PBC names VL15.";
        invalid_address "InvalidAddrErr" 61 = "An address led nowhere. The model raises it when a DMA write fails.";
        hardware "HardwareErr" 62 = "HwErrStatus has an enabled bit set.";
        reset_negated "ResetNegated" 63 = "The chip has come out of a reset.";
    }

    /// The errors and the link event of one port.
    PortErrors {
        receive_format "RcvFormatErr" 0 = "A packet arrived without the headers that it should have.";
        receive_vcrc "RcvVCRCErr" 1 = "A packet arrived with a wrong variant CRC.";
        receive_icrc "RcvICRCErr" 2 = "A packet arrived with a wrong invariant CRC.";
        receive_below_minimum "RcvMinPktLenErr" 3 = "A packet arrived that is too short to be one.";
        receive_above_maximum "RcvMaxPktLenErr" 4 = "A packet arrived that is longer than MaxPktLen.";
        receive_long "RcvLongPktLenErr" 5 = "A packet arrived that is longer than its LRH says.";
        receive_short "RcvShortPktLenErr" 6 = "A packet arrived that is shorter than its LRH says.";
        receive_unexpected_symbol "RcvUnexpectedCharErr" 7 = "A control symbol arrived inside a packet.";
        receive_unsupported_vl "RcvUnsupportedVLErr" 8 = "A packet arrived on a lane that is not in use.";
        receive_marked_bad "RcvEBPErr" 9 = "A packet arrived that an earlier hop had marked bad.";
        receive_flow_control "RcvIBFlowErr" 10 = "The far end sent without credit.";
        receive_bad_version "RcvBadVersionErr" 11 = "A packet arrived with an unknown link version.";
        receive_bad_tid "RcvBadTidErr" 14 = "A payload was meant for an entry that names no buffer.";
        receive_header_length "RcvHdrLenErr" 15 = "A packet's headers do not fit in a header queue entry.";
        receive_header "RcvHdrErr" 16 = "A KDETH header failed its checks.";
        receive_lost_link "RcvIBLostLinkErr" 17 = "The link fell in the middle of a packet.";
        send_below_minimum "SendMinPktLenErr" 29 = "A packet to send is too short to be one.";
        send_above_maximum "SendMaxPktLenErr" 30 = "A packet to send is longer than MaxPktLen or its buffer.";
        send_underrun "SendUnderRunErr" 31 = "The link ran out of data in the middle of a packet.";
        send_length "SendPktLenErr" 32 = "A packet's PBC and LRH give different lengths.";
        send_dropped_smp "SendDroppedSmpPktErr" 33 = "A VL15 packet was dropped because the link is down.";
        send_dropped_data "SendDroppedDataPktErr" 34 = "A data packet was dropped because the port is not Active.";
        send_unexpected_number "SendUnexpectedPktNumErr" 36 = "Packets reached the link out of their launch order.";
        send_unsupported_vl "SendUnsupportedVLErr" 37 = "A packet to send names a lane that is not in use.";
        send_buffer_misuse "SendBufMisuseErr" 38 = "Software wrote a send buffer that belongs to send DMA.";
        sdma_generation "SDmaGenMismatchErr" 39 = "A descriptor carries the generation of another lap.";
        sdma_out_of_bounds "SDmaOutOfBoundErr" 40 = "A descriptor's piece runs past the end of the send buffer.";
        sdma_tail_out_of_bounds "SDmaTailOutOfBoundErr" 41 = "SendDmaTail points past the ring.";
        sdma_base "SDmaBaseErr" 42 = "The ring cannot be read at SendDmaBase.";
        sdma_first_descriptor "SDma1stDescErr" 43 = "FirstDesc is missing at a packet's start, or set inside one.";
        sdma_reply_tag "SDmaRpyTagErr" 44 = "A PCIe completion matches no read.";
        sdma_byte_enables "SDmaDwEnErr" 45 = "A PCIe completion held part of a word.";
        sdma_missing_words "SDmaMissingDwErr" 46 = "Part of a packet is in no descriptor, or could not be read.";
        sdma_unexpected_data "SDmaUnexpDataErr" 47 = "The descriptors hold more than the PBC announces.";
        sdma_misaligned "SDmaDescAddrMisalignErr" 48 = "A descriptor's address is not a multiple of 4.";
        sdma_halted "SDmaHaltErr" 49 = "Send DMA has halted, on request or after an error.";
        vl15_buffer_misuse "VL15BufMisuseErr" 54 = "A VL15 buffer held a data packet, or one for the other port.";
        send_headers "SHeadersErr" 57 = "A packet failed a header check; SendHdrErrSymptom says which.";
        link_changed "IBStatusChanged" 58 = "IBCStatusA has changed. It is an event, not an error.";
    }

    /// Errors of the chip itself. An enabled one freezes it.
    HardwareErrors {
        logic_analyser "LATriggered" 11 = "The built-in logic analyser has triggered.";
        status_without_end "statusValidNoEop" 12 = "The link layer gave a packet's status before its end.";
        from_spc_parity_0 "IBCBusFromSPCParityErr_0" 13 = "A parity error on port 1's send bus.";
        to_spc_parity_1 "IBCBusToSPCParityErr_1" 14 = "A parity error on port 2's receive bus.";
        from_spc_parity_1 "IBCBusFromSPCParityErr_1" 15 = "A parity error on port 2's send bus.";
        sdma_memory_0 "SDmaMemReadErr_0" 27 = "A parity error in the memory of port 1's send DMA.";
        sdma_memory_1 "SDmaMemReadErr_1" 28 = "A parity error in the memory of port 2's send DMA.";
        poisoned_tlp "PciePoisonedTLP" 29 = "A PCIe packet arrived marked as corrupt.";
        completion_timeout "PcieCplTimeout" 30 = "A PCIe read was never answered.";
        pcie_parity "PCIeBusParity" 33:31 u8 = "Parity errors on the buses of the PCIe core.";
        pcie_phy_parity "pcie_phy_txParityErr" 34 = "A parity error on the way to the PCIe lanes.";
        memory "MemoryErr" 48 = "An on-chip memory returned damaged data.";
        temperature "TempsenseTholdReached" 53 = "The chip is too hot.";
        self_test_failed "PowerOnBISTFailed" 54 = "The power-on memory test failed.";
        pcie_clock_lost "PCIESerdesPClkNotDetect" 55 = "The PCIe SerDes has no clock.";
        link_clock_lost_0 "IBSerdesPClkNotDetect_0" 62 = "Port 1's SerDes has no clock.";
        link_clock_lost_1 "IBSerdesPClkNotDetect_1" 63 = "Port 2's SerDes has no clock.";
    }
}

impl Interrupts {
    /// Given port 1's bit for a cause, that of `port`. The two always lie side by side.
    #[must_use]
    pub fn of(self, port: Port) -> Self {
        Self(self.0 << port.index())
    }

    /// Given the bits of a cause that each context has, that of `context`.
    #[must_use]
    pub fn of_context(self, context: Context) -> Self {
        Self((self.0 & self.0.wrapping_neg()) << context.index())
    }
}
