//! What an arriving packet must pass, which context it is for, and the counter and error bit of each failure.

use qibemu_mad::link::PortState;
use qibemu_mad::{Bth, Lid, Lrh, Packet, Qpn};
use qibemu_regs::format::Kdeth;
use qibemu_regs::layout::{
    Control, DeviceErrors, IbcCtrlA, IbcCtrlB, Low16, PortErrors, PortRcvCtrl, RcvMulticastContext, RcvQpMap,
};
use qibemu_regs::{Context, Port, Reg};
use qibemu_trace::ReceiveDrop;

use crate::headers::{SHORTEST_PACKET, is_kdeth, is_member, require};
use crate::registers::RegisterFile;
use crate::step::Step;

/// A packet that gets an entry in a header queue.
pub(super) struct Admitted {
    pub context: Context,
    /// Its headers' length in bytes. The payload follows.
    pub header_bytes: usize,
    /// Its KDETH header, if it is for a user context.
    pub kdeth: Option<Kdeth>,
    /// An error for which the payload is dropped, and the entry flagged.
    pub damage: Option<ReceiveDrop>,
}

#[inline]
pub(super) fn admit(
    regs: &RegisterFile,
    port: Port,
    state: PortState,
    packet: &Packet,
) -> Result<Admitted, ReceiveDrop> {
    let link = IbcCtrlA(regs[Reg::IbcCtrlA.of(port)]);
    require(!Control(regs[Reg::Control]).frozen(), ReceiveDrop::Frozen)?;
    require(state.receives(packet.is_management()), ReceiveDrop::PortNotReady)?;
    require(PortRcvCtrl(regs[Reg::PortRcvCtrl.of(port)]).enabled(), ReceiveDrop::ReceiverOff)?;
    let lrh = packet.lrh().filter(|_| packet.bytes().len() >= SHORTEST_PACKET).ok_or(ReceiveDrop::TooShort)?;
    require(packet.words() <= link.max_packet_words().into(), ReceiveDrop::TooLong)?;

    // Damage can be in any field, so it is the reason given when a later check fails too (InfiniBand 7.4).
    let damage = damage(lrh, packet);
    let admitted = steer(regs, port, lrh, packet).map_err(|reason| damage.unwrap_or(reason))?;
    Ok(Admitted { damage: damage.or(admitted.damage), ..admitted })
}

fn damage(lrh: Lrh, packet: &Packet) -> Option<ReceiveDrop> {
    let announced = usize::from(lrh.packet_words());
    if !packet.vcrc_is_valid() {
        Some(ReceiveDrop::BadVcrc)
    } else if !packet.icrc_is_valid() {
        Some(ReceiveDrop::BadIcrc)
    } else if packet.words() < announced {
        Some(ReceiveDrop::ShorterThanLrh)
    } else {
        (packet.words() > announced).then_some(ReceiveDrop::LongerThanLrh)
    }
}

fn steer(regs: &RegisterFile, port: Port, lrh: Lrh, packet: &Packet) -> Result<Admitted, ReceiveDrop> {
    let control = PortRcvCtrl(regs[Reg::PortRcvCtrl.of(port)]);
    let highest_vl = IbcCtrlA(regs[Reg::IbcCtrlA.of(port)]).highest_vl();
    require(lrh.version() == 0, ReceiveDrop::BadVersion)?;
    require(packet.is_management() || lrh.vl().0 <= highest_vl, ReceiveDrop::UnsupportedVl)?;
    require(is_addressed_to(IbcCtrlB(regs[Reg::IbcCtrlB.of(port)]), lrh.dlid()), ReceiveDrop::WrongDlid)?;

    let headers = packet.bth().zip(packet.payload_offset()).filter(|_| packet.bytes().len().is_multiple_of(4));
    let (bth, header_bytes) = headers.ok_or(ReceiveDrop::Malformed)?;
    let exempt = packet.is_management() || control.pkey_check_disabled();
    require(exempt || is_member(regs, port, bth.pkey()), ReceiveDrop::WrongPKey)?;

    let admitted = if is_kdeth(regs, port, bth) {
        steer_kdeth(regs, packet, lrh, bth)?
    } else {
        context_for(regs, port, bth).map(|context| Admitted { context, header_bytes, kdeth: None, damage: None })
    };
    admitted.filter(|it| control.contexts() & 1 << it.context.number() != 0).ok_or(ReceiveDrop::ContextDisabled)
}

/// A KDETH packet names its context itself, and `RcvHdrSize` says how long its headers are.
#[inline(never)]
fn steer_kdeth(regs: &RegisterFile, packet: &Packet, lrh: Lrh, bth: Bth) -> Result<Option<Admitted>, ReceiveDrop> {
    let start = packet.bth_offset().ok_or(ReceiveDrop::Malformed)? + Bth::SIZE;
    let header_bytes = start + usize::from(Low16(regs[Reg::RcvHdrSize]).value()) * 4;
    let word = packet.bytes().get(start..header_bytes).and_then(<[u8]>::first_chunk).ok_or(ReceiveDrop::Malformed)?;
    let kdeth = Kdeth(u64::from_le_bytes(*word));
    let is_valid =
        kdeth.version() == Kdeth::CURRENT_VERSION && kdeth.checksum() == kdeth.checksum_for(lrh.packet_words());
    let damage = (!is_valid).then_some(ReceiveDrop::Kdeth);
    let context = Context::new((bth.destination_qp().0.to_le_bytes()[0] & 1) << 4 | kdeth.context());
    Ok(context.map(|context| Admitted { context, header_bytes, kdeth: Some(kdeth), damage }))
}

/// Multicast and permissive LIDs always pass: the driver knows which groups it is in.
fn is_addressed_to(port: IbcCtrlB, dlid: Lid) -> bool {
    dlid >= Lid::FIRST_MULTICAST || (dlid.0 ^ port.lid()) & port.lid_mask() == 0
}

fn context_for(regs: &RegisterFile, port: Port, bth: Bth) -> Option<Context> {
    const MAP_ENTRIES: u8 = 32;
    const ENTRIES_PER_WORD: u8 = 6;

    let qp = bth.destination_qp();
    if qp == Qpn::MULTICAST {
        Context::new(RcvMulticastContext(regs[Reg::RcvMulticastContext.of(port)]).context())
    } else if PortRcvCtrl(regs[Reg::PortRcvCtrl.of(port)]).qp_map_enabled() {
        let entry = (qp.0.to_le_bytes()[0] >> 1) % MAP_ENTRIES;
        let word = regs[Reg::RcvQpMapTable.of(port).at((entry / ENTRIES_PER_WORD).into())];
        Context::new(RcvQpMap::FIELDS[usize::from(entry % ENTRIES_PER_WORD)].extract(word).try_into().ok()?)
    } else {
        Some(Context::default_for(port))
    }
}

/// Counts a packet that was not delivered whole, and raises its error.
#[cold]
pub(super) fn record(step: &mut Step, port: Port, reason: ReceiveDrop) {
    use ReceiveDrop::*;

    let no_error = PortErrors::default();
    let (counter, error) = match reason {
        Frozen | PortNotReady | ReceiverOff | DmaFailed => (Reg::RxDroppedPktCnt.of(port), no_error),
        Kdeth => (Reg::RxDroppedPktCnt.of(port), PortErrors::RECEIVE_HEADER),
        TooShort => (Reg::RxMaxMinLenErrCnt.of(port), PortErrors::RECEIVE_BELOW_MINIMUM),
        TooLong => (Reg::RxMaxMinLenErrCnt.of(port), PortErrors::RECEIVE_ABOVE_MAXIMUM),
        BadVersion => (Reg::RxVersionErrCnt.of(port), PortErrors::RECEIVE_BAD_VERSION),
        Malformed => (Reg::RxLinkMalformCnt.of(port), PortErrors::RECEIVE_FORMAT),
        UnsupportedVl => (Reg::RxVlErrCnt.of(port), PortErrors::RECEIVE_UNSUPPORTED_VL),
        WrongDlid => (Reg::RxDlidFltrCnt.of(port), no_error),
        WrongPKey => (Reg::RxPKeyMismatchCnt.of(port), no_error),
        ContextDisabled => (Reg::RxQpInvalidContextCnt.of(port), no_error),
        HeaderTooLarge => (Reg::RxDroppedPktCnt.of(port), PortErrors::RECEIVE_HEADER_LENGTH),
        BadVcrc => (Reg::RxVcrcErrCnt.of(port), PortErrors::RECEIVE_VCRC),
        BadIcrc => (Reg::RxIcrcErrCnt.of(port), PortErrors::RECEIVE_ICRC),
        ShorterThanLrh => (Reg::RxLenErrCnt.of(port), PortErrors::RECEIVE_SHORT),
        LongerThanLrh => (Reg::RxLenErrCnt.of(port), PortErrors::RECEIVE_LONG),
        PayloadTooLarge => (Reg::RxLenTruncateCnt.of(port), no_error),
        NoEagerBuffer | NoExpectedBuffer => (Reg::RxTidValidErrCnt.into(), PortErrors::RECEIVE_BAD_TID),
        FlowGeneration | FlowSequence => (Reg::RxTidFlowDropCnt.into(), no_error),
        EagerFull => {
            step.raise_device_error(DeviceErrors::EAGER_FULL);
            (Reg::RxTidFullErrCnt.into(), no_error)
        }
        HeaderQueueFull => return step.raise_device_error(DeviceErrors::HEADER_QUEUE_FULL),
    };
    step.count(counter, 1);
    step.raise_port_error(port, error);
}
