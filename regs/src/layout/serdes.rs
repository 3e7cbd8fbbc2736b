//! The serialisers and the internal bus that reaches their registers.

layouts! {
    /// Which SerDes software talks to.
    AhbAccess {
        enabled "sw_ahb_sel" 0 = "Software, not the chip, drives the bus.";
        target "sw_sel_ahb_trgt" 2:1 u8 = "2 is port 1's SerDes and 3 is port 2's; the others are for PCIe.";
    }

    /// One read or write of a SerDes register.
    AhbTransaction {
        register "ahb_address_reg" 22:17 u8 = "The register within its channel.";
        channel "ahb_address_chan" 25:23 u8 = "0, 1, 3 and 4 are the lanes, 2 is the PLL, and 5 is common.";
        write "write_not_read" 27 = "Writes the register rather than reading it.";
        failed "ahb_req_err" 30 = "Nothing answered.";
        ready "ahb_rdy" 31 = "The transaction has ended.";
        data "ahb_data" 63:32 u32 = "The value to write, or the value read. Link SerDes registers hold 16 bits.";
    }

    /// The coding layer between the link controller and the SerDes.
    IbPcsConfig {
        reset "tx_rx_reset" 0 = "Holds the coding layer in reset.";
        transmitter_reset "xcv_treset" 1 = "Holds its transmitter in reset.";
        receiver_reset "xcv_rreset" 2 = "Holds its receiver in reset.";
        sync_mask "link_sync_mask" 18:9 u16 = "The symbol bits that count when finding word boundaries.";
    }

    /// Power and mode of a port's SerDes.
    IbSerdesCtrl {
        clock_mode "CMODE" 6:0 u8 = "The clocking mode.";
        transmitter_idle "TXIDLE" 8 = "The transmitter is electrically idle.";
        receiver_off "RXPD" 9 = "The receiver is powered down.";
        transmitter_off "TXPD" 10 = "The transmitter is powered down.";
        pll_off "PLLPD" 11 = "The PLL is powered down.";
        loopback "LPEN" 12 = "The serial output feeds the serial input.";
        detect_signal_loss "RXLOSEN" 13 = "The receiver watches for loss of signal.";
        low_latency "IB_LAT_MODE" 15 = "Selects the low-latency data path.";
        clock_generator "CGMODE" 19:16 u8 = "The mode of the clock generator.";
        lanes_running "CHANNEL_RESET_N" 23:20 u8 = "For each lane: it is out of reset.";
        keep_offsets_sdr "DISABLE_RXLATOFF_SDR" 24 = "No offset calibration at SDR.";
        keep_offsets_ddr "DISABLE_RXLATOFF_DDR" 25 = "No offset calibration at DDR.";
        keep_offsets_qdr "DISABLE_RXLATOFF_QDR" 26 = "No offset calibration at QDR.";
    }

    /// The shape of the transmitted signal. Table entries lack the two override bits.
    TransmitEmphasis {
        pre_cursor "txcn1_ena" 2:0 u8 = "The weight of the next bit.";
        extra_pre_cursor "txcn1_xtra_emph0" 4:3 u8 = "More weight for the next bit.";
        post_cursor "txcp1_ena" 8:5 u8 = "The weight of the bit before.";
        main_cursor "txc0_ena" 13:9 u8 = "The weight of the bit itself.";
        amplitude "txampcntl_d2a" 17:14 u8 = "The amplitude.";
        end_override "reset_tx_deemphasis_override" 30 = "Goes back to the table's settings.";
        start_override "tx_override_deemphasis_select" 31 = "Uses this setting in place of the table's.";
    }

    /// Which parts of the receivers must not adapt, at one speed.
    AdaptDisable {
        feedback_0 "disable_rxenadfe_ch0" 7:0 u8 = "The feedback equaliser taps of lane 0.";
        feedback_1 "disable_rxenadfe_ch1" 15:8 u8 = "The feedback equaliser taps of lane 1.";
        feedback_2 "disable_rxenadfe_ch2" 23:16 u8 = "The feedback equaliser taps of lane 2.";
        feedback_3 "disable_rxenadfe_ch3" 31:24 u8 = "The feedback equaliser taps of lane 3.";
        linear "disable_rxenale" 35:32 u8 = "For each lane: its linear equaliser.";
        gain "disable_rxenagain" 39:36 u8 = "For each lane: its gain.";
    }
}
