//! The register table. Decoding, logs, the chip's storage and its write rules all come from here.

use self::Access::{Clears, Counter, ReadOnly, ReadWrite, WriteOneToClear};
use crate::block::Block;
use crate::field::{Decoded, Fidelity, Field};
use crate::format::TidEntry;
use crate::ids::{Context, Scope, SendBuffer};
use crate::layout::*;

/// What a write does. Every register can be read, and no read clears one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Nothing.
    ReadOnly,
    /// It replaces the value.
    ReadWrite,
    /// Each bit written as 1 is cleared.
    WriteOneToClear,
    /// Each bit written as 1 is cleared in that other register. This one reads 0.
    Clears(Reg),
    /// It replaces the count, but only while `HwDiagCtrl.CounterWrEnable` is set.
    Counter,
}

/// One row of the register table.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The vendor's name. `{p}` stands for the port's index, `{c}` for the context, and `{i}` or the letter `{a}`
    /// for the word of an array.
    pub name: &'static str,
    /// Where the first word of the first copy lies in BAR0.
    pub offset: u64,
    /// How many 64-bit words each copy has.
    pub words: u16,
    /// What it belongs to.
    pub scope: Scope,
    /// The part of the chip that it serves.
    pub block: Block,
    /// What a write does.
    pub access: Access,
    /// Its value after a reset, on a QLE7340.
    pub reset: u64,
    /// Its fields. A register that is one plain number has none.
    pub fields: &'static [Field],
    /// What it is for, in one line.
    pub meaning: &'static str,
    /// How much of it the model has. Its fields may have less.
    pub fidelity: Fidelity,
}

impl Info {
    /// `word` as a value of this register, for printing.
    pub fn decode(&self, word: u64) -> Decoded {
        Decoded { fields: self.fields, word }
    }
}

/// A row is `OFFSET Variant "VendorName" [WORDS] Layout = RESET, Access, "Meaning.", Fidelity;`, where the words,
/// the layout, the reset value (0) and the fidelity (`Modelled`) are optional. `in Block:` heads the rows of a block.
macro_rules! registers {
    ($($scope:expr => {$(in $block:ident: $(
        $offset:literal $reg:ident $name:literal $([$words:literal])? $($layout:ident)? $(= $reset:expr)?,
        $access:expr, $meaning:literal $(, $fidelity:ident)?;
    )*)*})*) => {
        /// A register, or an array of them. [`Location`](crate::Location) picks one word of one copy.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reg {
            $($($(#[doc = concat!("`", $name, "`: ", $meaning)] $reg,)*)*)*
        }

        const TABLE: &[Info] = &[$($($(Info {
            name: $name,
            offset: $offset,
            words: first!($($words,)? 1),
            scope: $scope,
            block: Block::$block,
            access: $access,
            reset: first!($($reset,)? 0),
            fields: first!($($layout::FIELDS,)? &[]),
            meaning: $meaning,
            fidelity: first!($(Fidelity::$fidelity,)? Fidelity::Modelled),
        },)*)*)*];

        impl Reg {
            /// Every register.
            pub const ALL: &[Self] = &[$($($(Self::$reg,)*)*)*];

            /// Its row of the table.
            #[inline]
            pub const fn info(self) -> &'static Info {
                &TABLE[self as usize]
            }
        }
    };
}

const fn halves(high: u64, low: u64) -> u64 {
    high << 32 | low
}

const SEND_BUFFER_BASES: u64 = halves(SendBuffer::LARGE_BASE, SendBuffer::SMALL_BASE);
const SEND_BUFFER_SIZES: u64 = halves(SendBuffer::LARGE_SIZE as u64, SendBuffer::SMALL_SIZE as u64);
const SEND_BUFFER_COUNTS: u64 = halves(SendBuffer::LARGE_COUNT as u64, SendBuffer::SMALL_COUNT as u64);

registers! {
    Scope::Device => {
        in Identity:
        0x0000 Revision "Revision" Revision = 0x1_0201_0602, ReadOnly, "The chip's revision and its board.";
        0x0008 Control "Control" Control, ReadWrite, "Resets, freezes and thaws the chip.";
        0x0010 PageAlign "PageAlign" = 0x1000, ReadOnly, "The distance between ports' registers, and between small send buffers.";
        0x0018 ContextCnt "ContextCnt" = Context::COUNT as u64, ReadOnly, "The number of receive contexts.";
        0x0020 Scratch "Scratch", ReadWrite, "Keeps any value. Drivers read it to flush their posted writes.";
        0x0028 CntrRegBase "CntrRegBase" = 0x11000, ReadOnly, "Where the counters start; port 1's are one page on.";
        0x0030 SendRegBase "SendRegBase" = 0x3000, ReadOnly, "Where SendBufAvail lies.";
        0x0038 UserRegBase "UserRegBase" = 0x20_0000, ReadOnly, "Where context 0's own registers lie.";
        in Diagnostics:
        0x0040 DebugPortSel "DebugPortSel", ReadWrite, "Which inner signals the debug port shows.", Inert;
        0x0048 DebugPortNibbleSel "DebugPortNibbleSel" = 0xfedc_ba98_7654_3210, ReadWrite, "The order in which it shows them.", Inert;
        0x0050 DebugSigsIntSel "DebugSigsIntSel", ReadWrite, "Which signals each unit offers to it.", Inert;
        0x0058 DebugPortValue "DebugPortValueReg", ReadOnly, "What it shows now.", Absent;
        in Interrupts:
        0x0060 IntBlocked "IntBlocked" Interrupts, ReadOnly, "The causes whose interrupt is held back.", Absent;
        0x0068 IntMask "IntMask" Interrupts, ReadWrite, "The causes that may interrupt.";
        0x0070 IntStatus "IntStatus" Interrupts, ReadOnly, "The causes that are pending, masked or not.";
        0x0078 IntClear "IntClear" Interrupts, Clears(Reg::IntStatus), "Ends causes. Their vectors, or all for 0, fire again if any cause is left.";
        0x0080 ErrMask "ErrMask" DeviceErrors, ReadWrite, "The device errors that raise Err.";
        0x0088 ErrStatus "ErrStatus" DeviceErrors, ReadOnly, "The device errors that have occurred.";
        0x0090 ErrClear "ErrClear" DeviceErrors, Clears(Reg::ErrStatus), "Acknowledges device errors.";
        0x0098 HwErrMask "HwErrMask" HardwareErrors, ReadWrite, "The hardware errors that freeze the chip and raise HardwareErr.";
        0x00a0 HwErrStatus "HwErrStatus" HardwareErrors, ReadOnly, "The hardware errors that have occurred.";
        0x00a8 HwErrClear "HwErrClear" HardwareErrors, Clears(Reg::HwErrStatus), "Acknowledges hardware errors.";
        0x00b0 HwDiagCtrl "HwDiagCtrl" HwDiagCtrl, ReadWrite, "Forces errors, and stops or unlocks the counters.";
        in Pins:
        0x00c0 ExtStatus "EXTStatus" ExtStatus = ExtStatus::MEMORY_TEST_DONE.0, ReadOnly, "The pins' levels and the memory test.";
        0x00c8 ExtCtrl "EXTCtrl" ExtCtrl, ReadWrite, "The pins' directions and the LEDs.";
        0x00d8 GpioDebugSel "GPIODebugSelReg", ReadWrite, "The pins that show the debug port.", Absent;
        0x00e0 GpioOut "GPIOOut" Pins, ReadWrite, "The level of each pin that the chip drives.";
        0x00e8 GpioMask "GPIOMask" Pins, ReadWrite, "The pins whose edges raise AssertGPIO.";
        0x00f0 GpioStatus "GPIOStatus" Pins, ReadOnly, "The pins that have risen, or fallen if inverted.";
        0x00f8 GpioClear "GPIOClear" Pins, Clears(Reg::GpioStatus), "Acknowledges edges.";
        in Receive:
        0x0100 RcvCtrl "RcvCtrl" RcvCtrl, ReadWrite, "Receive settings of the whole chip.";
        0x0110 RcvHdrSize "RcvHdrSize", ReadWrite, "The 4-byte words of a KDETH header after the BTH.";
        0x0118 RcvHdrCnt "RcvHdrCnt", ReadWrite, "The entries in each header queue.";
        0x0120 RcvHdrEntSize "RcvHdrEntSize", ReadWrite, "The 4-byte words in a header queue entry, RHF included.";
        in Expected:
        0x0128 RcvTidBase "RcvTIDBase" = 0x5_0000, ReadOnly, "Where RcvTIDArray lies.";
        0x0130 RcvTidCnt "RcvTIDCnt" = 512, ReadOnly, "The entries of RcvTIDArray for each context.";
        in Receive:
        0x0138 RcvEgrBase "RcvEgrBase" = 0x1_4000, ReadOnly, "Where RcvEgrArray lies.";
        0x0140 RcvEgrCnt "RcvEgrCnt" = 4096, ReadOnly, "The eager entries of each context from 2 up, as ContextCfg shares them out.";
        in Diagnostics:
        0x0148 RcvBufBase "RcvBufBase" = 0x8_0000, ReadOnly, "Where diagnostics find the link's receive buffer.", Inert;
        0x0150 RcvBufSize "RcvBufSize" = 0x5000, ReadOnly, "The size of that window.", Inert;
        0x0158 RxIntMemBase "RxIntMemBase" = 0x7_7000, ReadOnly, "Where diagnostics find the receiver's inner memories.", Inert;
        0x0160 RxIntMemSize "RxIntMemSize" = 0x7000, ReadOnly, "The size of that window.", Inert;
        in Identity:
        0x0180 EncryptionKeyLow "encryption_key_low", ReadWrite, "The low half of the key that unlocks features.", Absent;
        0x0188 EncryptionKeyHigh "encryption_key_high", ReadWrite, "Its high half.", Absent;
        0x0190 FeatureMask "feature_mask" Features = 7, ReadOnly, "The ports and speeds that the board was sold with.";
        0x0198 ActiveFeatureMask "active_feature_mask" Features = 7, ReadOnly, "The ports and speeds that work now.";
        in SendBuffers:
        0x01c0 SendCtrl "SendCtrl" SendCtrl, ReadWrite, "Send settings of the whole chip, and disarming.";
        0x01c8 SendBufBase "SendBufBase" SendBufBase = SEND_BUFFER_BASES, ReadOnly, "Where the send buffers lie.";
        0x01d0 SendBufSize "SendBufSize" SendBufSize = SEND_BUFFER_SIZES, ReadOnly, "How much the send buffers hold.";
        0x01d8 SendBufCnt "SendBufCnt" SendBufCnt = SEND_BUFFER_COUNTS, ReadOnly, "How many send buffers there are.";
        0x01e0 SendBufAvailAddr "SendBufAvailAddr", ReadWrite, "Where in memory SendBufAvail is copied, on a 64-byte boundary.";
        in Diagnostics:
        0x01e8 TxIntMemBase "TxIntMemBase" = 0x6_4000, ReadOnly, "Where diagnostics find the sender's inner memories.", Inert;
        0x01f0 TxIntMemSize "TxIntMemSize" = 0xc000, ReadOnly, "The size of that window.", Inert;
        in SendBuffers:
        0x0240 SendBufErr "SendBufErr{i}" [3], WriteOneToClear, "For each send buffer: its packet caused an error.";
        0x0268 AvailUpdCount "AvailUpdCount", ReadOnly, "The buffers freed since SendBufAvail was last copied.", Inert;
        in Silicon:
        0x03e8 FlashControl "EEPCtlStat" = 2, ReadWrite, "The state of the serial flash interface.", Absent;
        0x03f0 FlashCommand "EEPAddrCmd", ReadWrite, "A command for the flash, and its address.", Absent;
        0x03f8 FlashData "EEPData", ReadWrite, "The data of that command.", Absent;
        0x0410 FuseControl "efuse_control_reg" = 0x8000_0000, ReadWrite, "Reads or blows the fuses.", Absent;
        0x0418 FuseData "efuse_data_reg", ReadWrite, "The fuses read, or to blow.", Absent;
        0x0428 VoltageMargin "voltage_margin_reg", ReadWrite, "Shifts the supply voltage, for tests.", Inert;
        0x0430 Sensors "VTSense_reg" = 0x20, ReadWrite, "Measures voltage and temperature.", Absent;
        0x0438 ProcessMonitor "procmon_reg", ReadWrite, "Measures how fast the silicon is.", Absent;
        in Diagnostics:
        0x0440 PcieBufferTest "PcieRbufTestReg0", ReadWrite, "Tests the PCIe receive buffer.", Absent;
        in Serdes:
        0x0460 AhbAccess "ahb_access_ctrl" AhbAccess, ReadWrite, "Selects a SerDes.";
        0x0468 AhbTransaction "ahb_transaction_reg" AhbTransaction = AhbTransaction::READY.0, ReadWrite, "Reads or writes a register of that SerDes.";
        in Diagnostics:
        0x0470 JtagAccess "SPC_JTAG_ACCESS_REG" JtagAccess = JtagAccess::READY.0, ReadWrite, "Steps the scan chains.", Absent;
        0x0478 LaControl "LAControlReg" = 0x1_0000_0001, ReadWrite, "Starts the built-in logic analyser.", Absent;
        0x0480 PcieHeaderTest "PcieRhdrTestReg0", ReadWrite, "Tests the PCIe header buffer.", Absent;
        in SendChecks:
        0x04c0 SendCheckMask "SendCheckMask{i}" [3], ReadWrite, "For each send buffer: its packets' headers are checked.";
        0x04e0 SendGrhCheckMask "SendGRHCheckMask{i}" [3], ReadWrite, "For each checked buffer: it may not send a GRH.";
        0x0500 SendIbPacketMask "SendIBPacketMask{i}" [3], ReadWrite, "For each checked buffer: it may send packets other than KDETH.";
        in Interrupts:
        0x0540 IntRedirect "IntRedirect{i}" [6] IntRedirect, ReadWrite, "The MSI-X vector of each cause.";
        0x0570 IntGranted "Int_Granted", WriteOneToClear, "For each vector: its message is sent and not yet acknowledged.", Inert;
        0x0578 VectorClear "vec_clr_without_int", WriteOneToClear, "For each vector: it was acknowledged with no message outstanding.", Inert;
        in CacheHints:
        0x0580 DcaCtrlA "DCACtrlA" DcaEnables, ReadWrite, "Which DMA writes carry a cache hint.", Inert;
        0x0588 DcaCtrlB "DCACtrlB" DcaContexts, ReadWrite, "The cache hints of contexts 0 to 3.", Inert;
        0x0590 DcaCtrlC "DCACtrlC" DcaContexts, ReadWrite, "The cache hints of contexts 4 to 7.", Inert;
        0x0598 DcaCtrlD "DCACtrlD" DcaContexts, ReadWrite, "The cache hints of contexts 8 to 11.", Inert;
        0x05a0 DcaCtrlE "DCACtrlE" DcaContexts, ReadWrite, "The cache hints of contexts 12 to 15.", Inert;
        0x05a8 DcaCtrlF "DCACtrlF" DcaRest, ReadWrite, "The cache hints of contexts 16 and 17, and of send DMA.", Inert;
        in MemoryErrors:
        0x0600 MemErrCtrl "MemErrCtrl{a}" [2], ReadWrite, "How each inner memory treats an error.", Inert;
        0x0610 MemMultiUnCorErrMask "MemMultiUnCorErrMask", ReadWrite, "The memories that report several errors that could not be corrected.", Inert;
        0x0618 MemMultiUnCorErrStatus "MemMultiUnCorErrStatus", ReadOnly, "The memories that have had several errors that could not be corrected.", Inert;
        0x0620 MemMultiUnCorErrClear "MemMultiUnCorErrClear", Clears(Reg::MemMultiUnCorErrStatus), "Acknowledges those.", Inert;
        0x0628 MemUnCorErrMask "MemUnCorErrMask", ReadWrite, "The memories that report an error that could not be corrected.", Inert;
        0x0630 MemUnCorErrStatus "MemUnCorErrStatus", ReadOnly, "The memories that have had an error that could not be corrected.", Inert;
        0x0638 MemUnCorErrClear "MemUnCorErrClear", Clears(Reg::MemUnCorErrStatus), "Acknowledges those.", Inert;
        0x0640 MemMultiCorErrMask "MemMultiCorErrMask", ReadWrite, "The memories that report several corrected errors.", Inert;
        0x0648 MemMultiCorErrStatus "MemMultiCorErrStatus", ReadOnly, "The memories that have had several corrected errors.", Inert;
        0x0650 MemMultiCorErrClear "MemMultiCorErrClear", Clears(Reg::MemMultiCorErrStatus), "Acknowledges those.", Inert;
        0x0658 MemCorErrMask "MemCorErrMask", ReadWrite, "The memories that report a corrected error.", Inert;
        0x0660 MemCorErrStatus "MemCorErrStatus", ReadOnly, "The memories that have had a corrected error.", Inert;
        0x0668 MemCorErrClear "MemCorErrClear", Clears(Reg::MemCorErrStatus), "Acknowledges those.", Inert;
        0x0680 MemErrLog "MemErrLog[{i}]" [137], ReadOnly, "The data and address of each memory's last error. The vendor names each word.", Inert;
        in Counters:
        0x1028 CntrRegBase0 "CntrRegBase_0" = 0x1_2000, ReadOnly, "Where port 1's counters start; port 2's are one page on.";
        0x2028 CntrRegBase1 "CntrRegBase_1" = 0x1_3000, ReadOnly, "Where port 2's counters start.";
        in SendBuffers:
        0x3000 SendBufAvail "SendBufAvail{i}" [6], ReadOnly, "Two bits a send buffer: the low one flips after each use; the high one means busy.";
        in Interrupts:
        0x8000 MsixTable "MsixTable[{i}]" [64], ReadWrite, "The MSI-X messages. The hypervisor keeps the table that counts.", Inert;
        0x9000 MsixPba "MsixPba", ReadOnly, "The masked vectors that are pending. The hypervisor holds those back.", Inert;
        in Diagnostics:
        0xa000 LaMemory "LAMemory", ReadOnly, "The start of what the built-in logic analyser recorded.", Absent;
        in Counters:
        0x11000 InterruptCnt "LBIntCnt", Counter, "Interrupts raised.";
        0x11008 BusStallCnt "LBFlowStallCnt", Counter, "Waits for PCIe credit.", Inert;
        0x110d0 RxTidFullErrCnt "RxTIDFullErrCnt", Counter, "Payloads lost because every eager buffer was in use.";
        0x110d8 RxTidValidErrCnt "RxTIDValidErrCnt", Counter, "Payloads lost because their entry named no buffer.";
        0x111a0 PcieRetryDiagCnt "PcieRetryBufDiagQwordCnt", Counter, "Words in the PCIe retry buffer.", Inert;
        0x111e0 RxTidFlowDropCnt "RxTidFlowDropCnt", Counter, "Expected packets dropped by their flow's checks.";
        in Receive:
        0x14000 RcvEgrArray "RcvEgrArray[{i}]" [18432] TidEntry, ReadWrite, "The eager buffers: 2048 for contexts 0 and 1, then RcvEgrCnt for each other.";
    }

    Scope::Port => {
        in Interrupts:
        0x1080 PortErrMask "ErrMask_{p}" PortErrors, ReadWrite, "The port's errors that raise its Err interrupt.";
        0x1088 PortErrStatus "ErrStatus_{p}" PortErrors, ReadOnly, "The port's errors that have occurred.";
        0x1090 PortErrClear "ErrClear_{p}" PortErrors, Clears(Reg::PortErrStatus), "Acknowledges the port's errors.";
        in SendBuffers:
        0x10b8 TxeStatus "TXEStatus_{p}" TxeStatus = 0xc000_80ff, ReadOnly, "Whether launched packets wait.";
        in Receive:
        0x1100 PortRcvCtrl "RcvCtrl_{p}" PortRcvCtrl, ReadWrite, "Receive settings of the port, and its contexts.";
        0x1108 RcvBthQp "RcvBTHQP_{p}" RcvBthQp, ReadWrite, "The destination QP that marks a KDETH packet.";
        0x1110 RcvQpMapTable "RcvQPMapTable{a}_{p}" [6] RcvQpMap, ReadWrite, "Spreads queue pairs over contexts: 32 entries, six to a word.";
        in Sampling:
        0x1140 PsStat "PSStat_{p}", ReadOnly, "The state of the traffic sample: 0 done, 1 waiting, 2 running.";
        0x1148 PsStart "PSStart_{p}", ReadWrite, "Starts a traffic sample after this many 4 ns ticks.";
        0x1150 PsInterval "PSInterval_{p}", ReadWrite, "The length of a traffic sample, in 4 ns ticks.";
        in Receive:
        0x1160 RcvStatus "RcvStatus_{p}" RcvStatus, ReadOnly, "What the receiver is doing.", Inert;
        0x1168 RcvPartitionKey "RcvPartitionKey_{p}" PartitionKeys, ReadWrite, "The partitions that pass, beside the default one.";
        0x1170 RcvMulticastContext "RcvQPMulticastContext_{p}" RcvMulticastContext, ReadWrite, "The context for multicast.";
        in Pins:
        0x1178 RcvPktLedCnt "RcvPktLEDCnt_{p}" RcvPktLedCnt, ReadWrite, "How the LED blinks with traffic.", Inert;
        in SendDma:
        0x1180 SendDmaIdleCnt "SendDmaIdleCnt_{p}" Low16, ReadOnly, "What is left of the wait for SDmaIdleInt.", Inert;
        0x1188 SendDmaReloadCnt "SendDmaReloadCnt_{p}" Low16, ReadWrite, "The wait for SDmaIdleInt; 0 is never. The model takes the unit as 1 us.";
        0x1190 SendDmaDescCnt "SendDmaDescCnt_{p}" Low16, ReadWrite, "The descriptors for each SDmaProgressInt; 0 is never.";
        0x11c0 PortSendCtrl "SendCtrl_{p}" PortSendCtrl, ReadWrite, "Send settings of the port, and the state of its send DMA.";
        0x11f8 SendDmaBase "SendDmaBase_{p}", ReadWrite, "The address of the descriptor ring.";
        0x1200 SendDmaLenGen "SendDmaLenGen_{p}" SendDmaLenGen, ReadWrite, "The ring's size and generation. A write returns the head to 0.";
        0x1208 SendDmaTail "SendDmaTail_{p}" Low16, ReadWrite, "The first descriptor that software has not filled: the doorbell.";
        0x1210 SendDmaHead "SendDmaHead_{p}" SendDmaHead, ReadOnly, "How far the engine has come.";
        0x1218 SendDmaHeadAddr "SendDmaHeadAddr_{p}", ReadWrite, "Where in memory the head is stored, as 8 bytes.";
        0x1220 SendDmaBufMask "SendDmaBufMask{i}_{p}" [3], ReadWrite, "For each send buffer: it belongs to this port's send DMA.";
        0x1238 SendDmaStatus "SendDmaStatus_{p}" SendDmaStatus = 0x4200_0000, ReadOnly, "The engine's inner state.";
        0x1258 SendDmaPriorityThld "SendDmaPriorityThld_{p}", ReadWrite, "The cached descriptors below which fetching them comes first.", Inert;
        in SendChecks:
        0x1260 SendHdrErrSymptom "SendHdrErrSymptom_{p}" SendSymptoms, ReadWrite, "Which header checks have failed. Write 0 to clear.";
        in Link:
        0x1280 RxCredit "RxCreditVL{i}_{p}" [16] RxCredit, ReadWrite, "Each lane's share of the link's receive buffer.", Inert;
        in SendDma:
        0x1480 SendDmaBufUsed "SendDmaBufUsed{i}_{p}" [3], WriteOneToClear, "For each send buffer: send DMA is filling it.", Inert;
        0x1498 SendDmaReqTagUsed "SendDmaReqTagUsed_{p}", ReadOnly, "The tags of its open PCIe reads.", Inert;
        in SendChecks:
        0x14a8 SendCheckControl "SendCheckControl_{p}" SendChecks, ReadWrite, "Which header checks are made.";
        0x14b0 SendSlidMask "SendIBSLIDMask_{p}" Low16, ReadWrite, "The bits of a source LID that are checked.";
        0x14b8 SendSlidAssign "SendIBSLIDAssign_{p}" Low16, ReadWrite, "What those bits must be.";
        in Link:
        0x1540 IbcStatusA "IBCStatusA_{p}" IbcStatusA = 2, ReadOnly, "The link's state, width and speed.";
        0x1548 IbcStatusB "IBCStatusB_{p}" IbcStatusB, WriteOneToClear, "What training and heartbeats found.", Inert;
        0x1560 IbcCtrlA "IBCCtrlA_{p}" IbcCtrlA, ReadWrite, "Link commands, the packet size and the lanes.";
        0x1568 IbcCtrlB "IBCCtrlB_{p}" IbcCtrlB = 0x3_05ff, ReadWrite, "The widths and speeds to offer, and the LID.";
        0x1570 IbcCtrlC "IBCCtrlC_{p}" IbcCtrlC = 0x301, ReadWrite, "The timing of training.", Inert;
        0x1588 HeartbeatGuid "HRTBT_GUID_{p}", ReadWrite, "The GUID that heartbeats carry.", Inert;
        0x1590 TrainingOut "IB_SDTEST_IF_TX_{p}" TrainingOut, ReadWrite, "Training sequences to send, and credit changes.", Inert;
        0x1598 TrainingIn "IB_SDTEST_IF_RX_{p}" TrainingIn, ReadOnly, "The last training sequence received.", Inert;
        0x15b8 IbncModeCtrl "IBNCModeCtrl_{p}" IbncModeCtrl, ReadWrite, "The vendor's extensions to training.", Inert;
        in Signal:
        0x15d0 IbSerdesStatus "IBSerdesStatus_{p}", ReadOnly, "The state of the SerDes.", Inert;
        0x15d8 IbPcsConfig "IBPCSConfig_{p}" IbPcsConfig = 7, ReadWrite, "Resets of the coding layer.", Inert;
        0x15e0 IbSerdesCtrl "IBSerdesCtrl_{p}" IbSerdesCtrl = 0xff_a00f, ReadWrite, "Power and mode of the SerDes.", Inert;
        0x1600 EmphasisOverride "IBSD_TX_DEEMPHASIS_OVERRIDE_{p}" TransmitEmphasis, ReadWrite, "Forces the shape of the signal.", Inert;
        0x1640 AdaptStaticSdr "ADAPT_DISABLE_STATIC_SDR_{p}" AdaptDisable, ReadWrite, "What never adapts at SDR.", Inert;
        0x1648 AdaptDynamicSdr "ADAPT_DISABLE_DYNAMIC_SDR_{p}" AdaptDisable, ReadWrite, "What stops adapting after a while at SDR.", Inert;
        0x1650 AdaptStaticDdr "ADAPT_DISABLE_STATIC_DDR_{p}" AdaptDisable, ReadWrite, "What never adapts at DDR.", Inert;
        0x1658 AdaptDynamicDdr "ADAPT_DISABLE_DYNAMIC_DDR_{p}" AdaptDisable, ReadWrite, "What stops adapting after a while at DDR.", Inert;
        0x1660 AdaptStaticQdr "ADAPT_DISABLE_STATIC_QDR_{p}" AdaptDisable, ReadWrite, "What never adapts at QDR.", Inert;
        0x1668 AdaptDynamicQdr "ADAPT_DISABLE_DYNAMIC_QDR_{p}" AdaptDisable, ReadWrite, "What stops adapting after a while at QDR.", Inert;
        0x1670 AdaptTimer "ADAPT_DISABLE_TIMER_THRESHOLD_{p}", ReadWrite, "How long that while is.", Inert;
        in MemoryErrors:
        0x1800 PortMemErrLog "MemErrLog_{p}[{i}]" [59], ReadOnly, "The data and address of the last error in each of the port's memories.", Inert;
        in Arbitration:
        0x1bc0 HighPriorityLimit "HighPriorityLimit_{p}", ReadWrite, "How much high priority may send before low gets a turn, in 4 KiB; 255 is no limit.";
        0x1c00 LowPriority "LowPriority{i}_{p}" [16] VlWeight, ReadWrite, "The low-priority lane arbitration table.";
        0x1e00 HighPriority "HighPriority{i}_{p}" [16] VlWeight, ReadWrite, "The high-priority lane arbitration table.";
        in Counters:
        0x12000 PortInterruptCnt "LBIntCnt_{p}", Counter, "Holds the place of LBIntCnt in the port's page.", Inert;
        0x12008 TxCreditTimeoutCnt "TxCreditUpToDateTimeOut_{p}", Counter, "Waits for fresh credits that ran out.", Inert;
        0x12010 TxSdmaDescCnt "TxSDmaDescCnt_{p}", Counter, "Send DMA descriptors done.";
        0x12018 TxUnsupVlErrCnt "TxUnsupVLErrCnt_{p}", Counter, "Packets not sent because their lane is not in use.";
        0x12020 TxDataPktCnt "TxDataPktCnt_{p}", Counter, "Packets sent, VL15 included.";
        0x12028 TxFlowPktCnt "TxFlowPktCnt_{p}", Counter, "Credit updates sent.", Inert;
        0x12030 TxDwordCnt "TxDwordCnt_{p}", Counter, "4-byte words sent, from LRH to ICRC.";
        0x12038 TxLenErrCnt "TxLenErrCnt_{p}", Counter, "Packets not sent because PBC and LRH give different lengths.";
        0x12040 TxMaxMinLenErrCnt "TxMaxMinLenErrCnt_{p}", Counter, "Packets not sent because they are too long or too short.";
        0x12048 TxUnderrunCnt "TxUnderrunCnt_{p}", Counter, "Packets cut off for want of data.";
        0x12050 TxFlowStallCnt "TxFlowStallCnt_{p}", Counter, "Waits for link credit.";
        0x12058 TxDroppedPktCnt "TxDroppedPktCnt_{p}", Counter, "Packets not sent, for any other reason.";
        0x12060 RxDroppedPktCnt "RxDroppedPktCnt_{p}", Counter, "Packets that arrived and were dropped, for any other reason.";
        0x12068 RxDataPktCnt "RxDataPktCnt_{p}", Counter, "Packets received, VL15 included.";
        0x12070 RxFlowPktCnt "RxFlowPktCnt_{p}", Counter, "Credit updates received.", Inert;
        0x12078 RxDwordCnt "RxDwordCnt_{p}", Counter, "4-byte words received, from LRH to ICRC.";
        0x12080 RxLenErrCnt "RxLenErrCnt_{p}", Counter, "Packets whose length differs from their LRH's.";
        0x12088 RxMaxMinLenErrCnt "RxMaxMinLenErrCnt_{p}", Counter, "Packets that are too long or too short.";
        0x12090 RxIcrcErrCnt "RxICRCErrCnt_{p}", Counter, "Packets with a wrong invariant CRC.";
        0x12098 RxVcrcErrCnt "RxVCRCErrCnt_{p}", Counter, "Packets with a wrong variant CRC.";
        0x120a0 RxFlowCtrlViolCnt "RxFlowCtrlViolCnt_{p}", Counter, "Packets sent to this port without credit.", Inert;
        0x120a8 RxVersionErrCnt "RxVersionErrCnt_{p}", Counter, "Packets with an unknown link version.";
        0x120b0 RxLinkMalformCnt "RxLinkMalformCnt_{p}", Counter, "Packets without the headers that they should have.";
        0x120b8 RxEbpCnt "RxEBPCnt_{p}", Counter, "Packets that an earlier hop marked bad.", Inert;
        0x120c0 RxLpcrcErrCnt "RxLPCRCErrCnt_{p}", Counter, "Credit updates with a wrong CRC.", Inert;
        0x120c8 RxBufOvflCnt "RxBufOvflCnt_{p}", Counter, "Overruns of the link's receive buffer.", Inert;
        0x120d0 RxLenTruncateCnt "RxLenTruncateCnt_{p}", Counter, "Payloads that were larger than their buffer.";
        0x120e0 RxPKeyMismatchCnt "RxPKeyMismatchCnt_{p}", Counter, "Packets of a partition that the port is not in.";
        0x12180 LinkDownedCnt "IBLinkDownedCnt_{p}", Counter, "Times that the link fell.";
        0x12188 SymbolErrCnt "IBSymbolErrCnt_{p}", Counter, "Damaged symbols on the lanes.";
        0x12190 StatusChangeCnt "IBStatusChangeCnt_{p}", Counter, "Changes of IBCStatusA.";
        0x12198 LinkErrRecoveryCnt "IBLinkErrRecoveryCnt_{p}", Counter, "Times that the link retrained without falling.";
        0x121a8 ExcessBufferOvflCnt "ExcessBufferOvflCnt_{p}", Counter, "Runs of overruns that passed OverrunThreshold.", Inert;
        0x121b0 LocalLinkIntegrityErrCnt "LocalLinkIntegrityErrCnt_{p}", Counter, "Runs of errors that passed PhyerrThreshold.", Inert;
        0x121b8 RxVlErrCnt "RxVlErrCnt_{p}", Counter, "Packets on a lane that is not in use.";
        0x121c0 RxDlidFltrCnt "RxDlidFltrCnt_{p}", Counter, "Packets for another port's LID.";
        0x121c8 RxVl15DroppedPktCnt "RxVL15DroppedPktCnt_{p}", Counter, "VL15 packets lost for want of room.";
        0x121d0 RxOtherLocalPhyErrCnt "RxOtherLocalPhyErrCnt_{p}", Counter, "Other physical errors.", Inert;
        0x121d8 RxQpInvalidContextCnt "RxQPInvalidContextCnt_{p}", Counter, "Packets for a context that is not enabled.";
        0x121f8 TxHeadersErrCnt "TxHeadersErrCnt_{p}", Counter, "Packets not sent because they failed a header check.";
        in Sampling:
        0x12218 PsRcvDataCount "PSRcvDataCount_{p}", Counter, "4-byte words received during the sample.";
        0x12220 PsRcvPktsCount "PSRcvPktsCount_{p}", Counter, "Packets received during the sample.";
        0x12228 PsXmitDataCount "PSXmitDataCount_{p}", Counter, "4-byte words sent during the sample.";
        0x12230 PsXmitPktsCount "PSXmitPktsCount_{p}", Counter, "Packets sent during the sample.";
        0x12238 PsXmitWaitCount "PSXmitWaitCount_{p}", Counter, "4 ns ticks spent waiting for credit during the sample.";
        in Signal:
        0xd0000 EmphasisTable "IBSD_DDS_MAP_TABLE_{p}[{i}]" [48] TransmitEmphasis, ReadWrite, "Sixteen signal shapes for each speed.", Inert;
    }

    Scope::Context(8) => {
        in Receive:
        0x0280 RcvHdrAddr "RcvHdrAddr{c}", ReadWrite, "The address of the context's header queue, a multiple of 4.";
        0x0340 RcvHdrTailAddr "RcvHdrTailAddr{c}", ReadWrite, "Where in memory its RcvHdrTail is stored, a multiple of 4.";
        0x0c00 RcvAvailTimeOut "RcvAvailTimeOut{c}" RcvAvailTimeOut, ReadWrite, "How long its packets may wait for an interrupt.";
        in Counters:
        0x110e8 RxOverflowCnt "RxP{c}HdrEgrOvflCnt", Counter, "Packets and payloads that it had no room for.";
    }

    Scope::Context(0x1000) => {
        in Expected:
        0x50000 RcvTidArray "RcvTIDArray{c}[{i}]" [512] TidEntry, ReadWrite, "The buffers that expected packets may name.";
    }

    Scope::Context(0x1_0000) => {
        in Receive:
        0x200000 RcvHdrTail "RcvHdrTail{c}", ReadOnly, "The next header queue entry that the chip will fill, in 4-byte words.";
        0x200008 RcvHdrHead "RcvHdrHead{c}" RcvHdrHead, ReadWrite, "How far software has read, and when it wants an interrupt.";
        0x200010 RcvEgrIndexTail "RcvEgrIndexTail{c}", ReadOnly, "The next eager buffer that the chip will fill.";
        0x200018 RcvEgrIndexHead "RcvEgrIndexHead{c}" Low16, ReadWrite, "The last eager buffer that software has consumed.";
        in Expected:
        0x201000 RcvTidFlowTable "RcvTIDFlowTable{c}[{i}]" [32] TidFlow, ReadWrite, "The state of each flow of expected packets.";
    }
}
