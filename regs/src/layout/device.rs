//! Identity, reset, diagnostics, pins and cache hints.

layouts! {
    /// What the chip and its board are.
    Revision {
        minor "R_ChipRevMinor" 7:0 u8 = "The silicon's minor revision; drivers work round errata in revision 1.";
        major "R_ChipRevMajor" 15:8 u8 = "The silicon's major revision, 6 for the 7322.";
        architecture "R_Arch" 23:16 u8 = "The chip family.";
        software "R_SW" 31:24 u8 = "The version of the register interface.";
        board "BoardID" 39:32 u8 = "The board, from its straps: 1 is the QLE7340 and 2 the QLE7342.";
        emulation_code "R_Emulation_Revcode" 61:40 u32 = "The build of the vendor's hardware emulator; 0 on silicon.";
        emulation "R_Emulation" 62 = "Set on the vendor's hardware emulator.";
        simulator "R_Simulator" 63 = "Set on the vendor's logic simulator.";
    }

    /// Reset and freeze.
    Control {
        reset "SyncReset" 0 = "Writing 1 resets the chip.";
        frozen "FreezeMode" 1 = "No packet moves. An enabled hardware error sets it; software clears it.";
        retry_buffer_diagnostics "PCIERetryBufDiagEn" 3 = "Exposes the PCIe retry buffer.", Absent;
        descriptor_priority "SDmaDescFetchPriorityEn" 4 = "Fetches descriptors ahead of payload when few are cached.", Inert;
        posted_queue_diagnostics "PCIEPostQDiagEn" 5 = "Exposes the PCIe queue of posted requests.", Absent;
        completion_queue_diagnostics "PCIECplQDiagEn" 6 = "Exposes the PCIe queue of completions.", Absent;
    }

    /// Switches for testing the chip.
    HwDiagCtrl {
        force_to_spc_parity_0 "ForceIBCBusToSPCParityErr_0" 12 = "Causes a parity error on port 1's receive bus.";
        force_from_spc_parity_0 "ForceIBCBusFromSPCParityErr_0" 13 = "Causes a parity error on port 1's send bus.";
        force_to_spc_parity_1 "ForceIBCBusToSPCParityErr_1" 14 = "Causes a parity error on port 2's receive bus.";
        force_from_spc_parity_1 "ForceIBCBusFromSPCParityErr_1" 15 = "Causes a parity error on port 2's send bus.";
        force_pcie_parity "forcePCIeBusParity" 34:31 u8 = "Causes parity errors on the buses of the PCIe core.";
        counters_disabled "CounterDisable" 60 = "Counters stand still.";
        counters_writable "CounterWrEnable" 61 = "Software may write the counters.";
        diagnostic "Diagnostic" 63 = "Opens the chip's internal memories to software.", Absent;
    }

    /// Input pins and the memory self-test.
    ExtStatus {
        memory_test_done "MemBISTEndTest" 14 = "The power-on memory test has ended.";
        memory_test_disabled "MemBISTDisabled" 15 = "A strap turned the power-on memory test off.";
        pins "GPIOIn" 63:48 u16 = "The level of each GPIO pin.";
    }

    /// LEDs and the direction of the pins.
    ExtCtrl {
        yellow_0 "LEDPort0YellowOn" 0 = "Lights port 1's yellow LED.";
        green_0 "LEDPort0GreenOn" 1 = "Lights port 1's green LED.";
        yellow_1 "LEDPort1YellowOn" 2 = "Lights port 2's yellow LED.";
        green_1 "LEDPort1GreenOn" 3 = "Lights port 2's green LED.";
        inverted "GPIOInvert" 47:32 u16 = "For each pin, GPIOStatus latches its fall rather than its rise.";
        driven "GPIOOe" 63:48 u16 = "For each pin, the chip drives it with its bit of GPIOOut.";
    }

    /// The GPIO pins, as the QLE7340 and QLE7342 wire them. An undriven pin reads 1.
    Pins {
        scl "SCL" 0 = "The I2C clock.";
        sda "SDA" 1 = "The I2C data line.";
        select_0 "QSFP0_ModSelL" 2 = "Low: port 1's cable module answers on I2C.";
        absent_0 "QSFP0_ModPrsL" 3 = "Low: port 1 has a cable module.";
        attention_0 "QSFP0_IntL" 4 = "Low: port 1's module asks for attention.";
        reset_0 "QSFP0_ResetL" 5 = "Low: port 1's module is held in reset.";
        low_power_0 "QSFP0_LPMode" 6 = "High: port 1's module must draw little power.";
        select_1 "QSFP1_ModSelL" 7 = "Low: port 2's cable module answers on I2C.";
        absent_1 "QSFP1_ModPrsL" 8 = "Low: port 2 has a cable module.";
        attention_1 "QSFP1_IntL" 9 = "Low: port 2's module asks for attention.";
        reset_1 "QSFP1_ResetL" 10 = "Low: port 2's module is held in reset.";
        low_power_1 "QSFP1_LPMode" 11 = "High: port 2's module must draw little power.";
        write_protect "EEPROM_WenL" 14 = "Low: the EEPROM takes writes.";
    }

    /// The speeds that each port may use.
    Features {
        sdr_0 "Port0_SDR_Enabled" 0 = "Port 1 can run at SDR.";
        ddr_0 "Port0_DDR_Enabled" 1 = "Port 1 can run at DDR.";
        qdr_0 "Port0_QDR_Enabled" 2 = "Port 1 can run at QDR.";
        sdr_1 "Port1_SDR_Enabled" 3 = "Port 2 can run at SDR.";
        ddr_1 "Port1_DDR_Enabled" 4 = "Port 2 can run at DDR.";
        qdr_1 "Port1_QDR_Enabled" 5 = "Port 2 can run at QDR.";
    }

    /// Software's access to the chip's scan chains.
    JtagAccess {
        ready "rdy" 0 = "The last step has ended.";
        data_out "tdo" 1 = "The bit shifted out.";
        data_in "tdi" 2 = "The bit to shift in.";
        operation "opcode" 4:3 u8 = "The step to take: none, shift or update.";
        chain "bist_en" 9:5 u8 = "The scan chain.";
        enabled "SPC_JTAG_ACCESS_EN" 10 = "Software, not the JTAG pins, drives the chains.";
    }

    /// Which DMA writes carry a hint for direct cache access.
    DcaEnables {
        header_queues "RcvHdrqDCAEnable" 0 = "Hint on header queue entries.";
        eager_buffers "EagerDCAEnable" 1 = "Hint on eager payload.";
        tail_updates "RcvTailUpdDCAEnable" 2 = "Hint on header queue tails.";
        sdma_head_0 "SendDMAHead0DCAEnable" 3 = "Hint on port 1's send DMA head.";
        sdma_head_1 "SendDMAHead1DCAEnable" 4 = "Hint on port 2's send DMA head.";
    }

    /// The cache hints of four receive contexts in a row.
    DcaContexts {
        tag_0 "RcvHdrq0DCAOPH" 7:0 u8 = "The processor that reads the first context.";
        count_0 "RcvHdrq0DCAXfrCnt" 13:8 u8 = "How much of each of its entries is hinted.";
        tag_1 "RcvHdrq1DCAOPH" 21:14 u8 = "The processor that reads the second context.";
        count_1 "RcvHdrq1DCAXfrCnt" 27:22 u8 = "How much of each of its entries is hinted.";
        tag_2 "RcvHdrq2DCAOPH" 39:32 u8 = "The processor that reads the third context.";
        count_2 "RcvHdrq2DCAXfrCnt" 45:40 u8 = "How much of each of its entries is hinted.";
        tag_3 "RcvHdrq3DCAOPH" 53:46 u8 = "The processor that reads the fourth context.";
        count_3 "RcvHdrq3DCAXfrCnt" 59:54 u8 = "How much of each of its entries is hinted.";
    }

    /// The cache hints of the last two receive contexts and of send DMA.
    DcaRest {
        tag_16 "RcvHdrq16DCAOPH" 7:0 u8 = "The processor that reads context 16.";
        count_16 "RcvHdrq16DCAXfrCnt" 13:8 u8 = "How much of each of its entries is hinted.";
        tag_17 "RcvHdrq17DCAOPH" 21:14 u8 = "The processor that reads context 17.";
        count_17 "RcvHdrq17DCAXfrCnt" 27:22 u8 = "How much of each of its entries is hinted.";
        sdma_tag_0 "SendDma0DCAOPH" 39:32 u8 = "The processor that reads port 1's send DMA head.";
        sdma_tag_1 "SendDma1DCAOPH" 47:40 u8 = "The processor that reads port 2's send DMA head.";
    }
}
