//! What each lesson must bring about on the chip, in the order in which a learner gets there.

use qibemu_chip::Board;
use qibemu_mad::link::PortState;
use qibemu_mad::smp::{NodeInfo, PortInfo, Smp};
use qibemu_mad::{Attribute, Method};
use qibemu_regs::layout::{
    ExtCtrl, IbcCtrlA, IbcCtrlB, Interrupts, PortRcvCtrl, PortSendCtrl, Revision, SendDmaLenGen,
};
use qibemu_regs::{BAR0_SIZE, Reg};
use qibemu_trace::format::i2c::{EEPROM, Transfer};

use crate::observed::Observed;
use crate::{Goal, Lesson};

/// A ring with more entries would not wrap often enough to prove anything.
const LONGEST_RING: u64 = 16;

fn answer(what: &'static str, seen: &Observed, right: u64, hint: &str) -> Goal {
    let given = seen.answer().map_or("Nothing was reported.".into(), |it| format!("You reported {it} ({it:#x})."));
    Goal::new(what, seen.answer() == Some(right), format!("{given} {hint}"))
}

pub(super) fn of(lesson: Lesson, board: Board, seen: &Observed) -> Vec<Goal> {
    match lesson.number {
        1 => find(seen),
        2 => identify(seen, board),
        3 => i2c(seen),
        4 => interrupt(seen),
        5 => link(seen),
        6 => pio(seen),
        7 => receive(seen),
        8 => sdma(seen),
        _ => agent(seen, board),
    }
}

fn find(seen: &Observed) -> Vec<Goal> {
    vec![
        Goal::new(
            "An access reaches the chip",
            seen.has_touched(),
            "Find the function 1077:7322, and set bar0 to a mapping of all of its BAR0, for reading and writing.",
        ),
        answer("The size of BAR0 is reported", seen, BAR0_SIZE, "VFIO_DEVICE_GET_REGION_INFO gives it, in bytes."),
    ]
}

fn identify(seen: &Observed, board: Board) -> Vec<Goal> {
    let revision = Revision(Reg::Revision.info().reset);
    let right = 100 * board.ports().len() as u64 + u64::from(10 * revision.major() + revision.minor());
    let walk = match seen.walked {
        0 => "Write each single bit to Scratch, and read it back.".into(),
        walked => format!("The bits {:#x} were never read back alone. Is the 1 that you shift 64 bits wide?", !walked),
    };
    vec![
        Goal::new("A 1 walks through all of Scratch", seen.walked == u64::MAX, walk),
        Goal::new("Revision is read", seen.read.contains(&Reg::Revision), "`qibemu regs Revision` shows its fields."),
        answer("The ports and the revision are reported", seen, right, "It is 100 x ports + 10 x major + minor."),
    ]
}

fn i2c(seen: &Observed) -> Vec<Goal> {
    let all = || seen.transfers.iter().chain(seen.i2c.unfinished());
    let addressed = match all().next() {
        None => "No START was followed by a whole byte. SDA must fall while SCL is high, and then change only while it is low.".into(),
        Some(it) if it.device == EEPROM >> 1 & !1 => {
            "The 7-bit address 0x51 went out unshifted. It belongs in the top seven bits, above the read bit.".into()
        }
        Some(it) => format!("The address byte was {:#04x}, and nobody has that. The highest bit goes first.", it.device),
    };
    let covers_guid = |it: &Transfer| {
        it.device == EEPROM && it.is_read && it.bytes.windows(8).any(|it| it == seen.guid.to_be_bytes())
    };
    let mut joined: Vec<Transfer> = Vec::new();
    for transfer in all() {
        if !joined.last_mut().is_some_and(|last| last.extend(transfer)) {
            joined.push(transfer.clone());
        }
    }
    let last = joined.last().map_or(String::new(), |it| format!("The last transfer was this: {it}. "));
    let reading = match seen.has_sampled_sda {
        true => "Write the offset, START again with the read bit, and acknowledge each byte but the last.",
        false => {
            "EXTStatus was never read while SCL was high. Look at SDA then: once SCL falls, the EEPROM goes on to its next bit."
        }
    };
    let order = match seen.answer() == Some(seen.guid.swap_bytes()) {
        true => "Its bytes are in reverse order: the first that comes is the highest.",
        false => "Compare it with the bytes that `qibemu trace lesson-3.jsonl --story` shows, in your folder.",
    };
    vec![
        Goal::new("The I2C lines move", seen.pins_moved, "Pull a line low with set_line(). Begin with start()."),
        Goal::new("The EEPROM answers", all().any(|it| it.device == EEPROM && it.answered), addressed),
        Goal::new("The GUID's bytes are read", joined.iter().any(covers_guid), last + reading),
        Goal::new(
            "A STOP frees the bus",
            !seen.transfers.is_empty() && seen.i2c.unfinished().is_none(),
            "Leave the last byte unacknowledged, or the EEPROM keeps SDA. Then let SDA rise while SCL is high.",
        ),
        answer("The GUID is reported", seen, seen.guid, order),
    ]
}

fn interrupt(seen: &Observed) -> Vec<Goal> {
    const VECTOR: u8 = 5;
    const PIN: u16 = 1 << 3;
    let is_open = seen.value(Reg::GpioMask) & u64::from(PIN) != 0 && Interrupts(seen.value(Reg::IntMask)).gpio();
    let has_sent = !seen.gpio_messages.is_empty();
    let vector = seen
        .gpio_messages
        .first()
        .map_or("No message was sent. Is MSI-X on?".into(), |it| format!("It went to vector {it}. See IntRedirect."));
    let turn = |reg| seen.handled_with.iter().position(|&used| used == reg);
    // A write of 0 to IntClear acknowledges every vector.
    let names_them = seen.value(Reg::GpioClear) & u64::from(PIN) != 0
        && (seen.value(Reg::IntClear) == 0 || Interrupts(seen.value(Reg::IntClear)).gpio());
    let cleared = turn(Reg::GpioClear).zip(turn(Reg::IntClear)).filter(|_| names_them);
    vec![
        Goal::new(
            "The masks let pin 3 through",
            is_open || has_sent,
            "Set its bit in GPIOMask, and AssertGPIO in IntMask.",
        ),
        Goal::new(
            "The pin makes an edge",
            ExtCtrl(seen.value(Reg::ExtCtrl)).inverted() & PIN != 0 || has_sent,
            "Set its bit in EXTCtrl.GPIOInvert.",
        ),
        Goal::new("The chip sends a message on vector 5", seen.gpio_messages.first() == Some(&VECTOR), vector),
        Goal::new(
            "The handler asks for the cause",
            turn(Reg::IntStatus).is_some(),
            "Read IntStatus after the message has come.",
        ),
        Goal::new(
            "It clears GPIOStatus, and then IntStatus",
            cleared.is_some_and(|(leaf, root)| leaf < root) && seen.gpio_messages.len() == 1,
            "Write the pin's bit to GPIOClear, and only then the cause to IntClear. Both take masks, not bit numbers.",
        ),
        answer("One message is reported", seen, 1, "read_interrupts() counts them."),
    ]
}

fn link(seen: &Observed) -> Vec<Goal> {
    let control = IbcCtrlA(seen.value(Reg::IbcCtrlA));
    let rate = seen.rate.as_ref().map_or(String::new(), |rate| format!("It trained at {rate}. "));
    vec![
        Goal::new("The link controller runs", control.enabled(), "Set IBLinkEn in IBCCtrlA_0."),
        Goal::new(
            "The link reaches Init",
            seen.rate.is_some(),
            "Offer a speed in IBCCtrlB_0, tell the port to poll, and wait.",
        ),
        Goal::new(
            "It has its best rate",
            seen.rate.as_deref() == Some("4X QDR"),
            rate + "Offer four lanes and every speed.",
        ),
        Goal::new(
            "It has room for the later lessons' packets",
            control.max_packet_words() >= 256,
            "IBCCtrlA_0.MaxPktLen must be at least 256 words.",
        ),
        answer("Its rate is reported", seen, 40, "Multiply the lanes by the Gb/s of each."),
    ]
}

fn is<A: Attribute>(smp: &Smp, method: Method) -> bool {
    smp.attribute_id() == A::ID && smp.method() == method
}

fn pio(seen: &Observed) -> Vec<Goal> {
    let is_enabled = PortSendCtrl(seen.value(Reg::PortSendCtrl)).enabled();
    vec![
        Goal::new("The port may send", is_enabled, "Set SendEnable in SendCtrl_0."),
        Goal::new(
            "A send buffer is written",
            seen.buffer_stores > 0,
            "Store the PBC at the buffer's start, and the packet behind it.",
        ),
        Goal::new(
            "An SMP leaves",
            !seen.sent_smps.is_empty(),
            "The word that the PBC's length names launches it. That length counts 4-byte words with the ICRC, not bytes. \
             An SMP is a UD Send Only on lane 15, to QP 0.",
        ),
        Goal::new(
            "It asks for NodeInfo, with the GUID as its transaction",
            seen.sent_smps.iter().any(|smp| is::<NodeInfo>(smp, Method::GET) && smp.transaction() == seen.guid),
            "Send what ask_neighbour() makes. `qibemu learn check 3` checks your read_guid().",
        ),
        Goal::new(
            "The driver waits until the buffer is free",
            seen.has_awaited_buffer,
            "SendBufAvail was not read after the last store. The next packet could overwrite this one before it has left.",
        ),
    ]
}

fn receive(seen: &Observed) -> Vec<Goal> {
    const ANSWERS: usize = 40;
    let control = PortRcvCtrl(seen.value(Reg::PortRcvCtrl));
    let count = seen.received_smps.len();
    let switch = seen.received_smps.last().map(|smp| smp.attribute::<NodeInfo>().node_guid().0);
    vec![
        Goal::new(
            "The ring is small",
            (2..=LONGEST_RING).contains(&seen.value(Reg::RcvHdrCnt)),
            "Set RcvHdrCnt to 8, and RcvHdrEntSize and RcvHdrAddr0 too.",
        ),
        Goal::new(
            "Context 0 receives",
            control.enabled() && control.contexts() & 1 != 0,
            "Set RcvIBPortEnable, and bit 0 of ContextEnable, in RcvCtrl_0.",
        ),
        Goal::new(
            "A packet reaches memory",
            count > 0,
            "It needs a bus master, the queue's address, and a buffer in RcvEgrArray.",
        ),
        Goal::new(
            "40 packets go round the ring",
            count >= ANSWERS,
            format!("{count} came. The chip stops one short of RcvHdrHead0."),
        ),
        Goal::new(
            "Their buffers are given back",
            // The head may also name the buffer after the last.
            (count..=count + 1)
                .contains(&usize::try_from(seen.value(Reg::RcvEgrIndexHead)).unwrap_or(0).saturating_add(1)),
            "Write each one's EgrIndex to RcvEgrIndexHead0, or the chip runs out of buffers after 2,047 packets.",
        ),
        answer(
            "The switch's GUID is reported",
            seen,
            switch.unwrap_or(u64::MAX),
            "It is in the payload, in the buffer that RHF.EgrIndex names.",
        ),
    ]
}

fn sdma(seen: &Observed) -> Vec<Goal> {
    const PACKETS: usize = 20;
    let (ring, control) = (SendDmaLenGen(seen.value(Reg::SendDmaLenGen)), PortSendCtrl(seen.value(Reg::PortSendCtrl)));
    let dma = |purpose| seen.transfers_by_dma.get(purpose).copied().unwrap_or(0);
    let is_small = (2..=LONGEST_RING).contains(&ring.descriptors().into());
    vec![
        Goal::new(
            "The ring is small, and checked",
            is_small && ring.check_generation(),
            "Give SendDmaLenGen_0 a length of 8, and GenerationCheck.",
        ),
        Goal::new(
            "The engine runs",
            control.sdma_enabled() && control.enabled(),
            "Set SDmaEnable and SendEnable in SendCtrl_0.",
        ),
        Goal::new(
            "It fetches a descriptor",
            dma("descriptor") > 0,
            "Write the index after your last descriptor to SendDmaTail_0.",
        ),
        Goal::new(
            "It writes its head to memory",
            dma("send-head") > 0,
            "Set HeadToHost in each packet's last descriptor.",
        ),
        Goal::new(
            "20 packets of two pieces leave",
            seen.sdma_packets >= PACKETS && dma("send-data") >= 2 * PACKETS,
            format!("{} left, made of {} pieces.", seen.sdma_packets, dma("send-data")),
        ),
        Goal::new(
            "Each carries its own payload",
            (0..PACKETS).all(|number| seen.carries(&message(number))),
            "The second descriptor needs the address of the payload itself. Look at the packets in lesson-8.pcapng.",
        ),
    ]
}

/// A packet of lesson 8, from the last byte of its PSN on.
fn message(number: usize) -> Vec<u8> {
    [&number.to_le_bytes()[..1], &[0; 8], format!("Packet {number}, fetched by the chip").as_bytes()].concat()
}

fn agent(seen: &Observed, board: Board) -> Vec<Goal> {
    let answers = || seen.sent_smps.iter().filter(|smp| smp.method() == Method::GET_RESPONSE && smp.returning());
    let names_itself =
        |smp: &Smp| smp.attribute_id() == NodeInfo::ID && smp.attribute::<NodeInfo>().port_guid().0 == seen.guid;
    let sets =
        || seen.received_smps.iter().filter(|smp| is::<PortInfo>(smp, Method::SET)).map(Smp::attribute::<PortInfo>);
    let asks_for_active =
        |smp: &Smp| is::<PortInfo>(smp, Method::SET) && smp.attribute::<PortInfo>().state() == PortState::ACTIVE;
    let lid = sets().next_back().map(|info| info.lid().0);
    vec![
        Goal::new(
            "The manager's first request arrives",
            !seen.received_smps.is_empty(),
            "Receive before the link is up. Do lessons 5 and 7 pass?",
        ),
        Goal::new(
            "It is answered",
            answers().next().is_some(),
            "Send it back with the method 0x81, and the top bit of its status set.",
        ),
        Goal::new(
            "NodeInfo gives the port's GUID",
            answers().any(names_itself),
            "The port's GUID goes at byte 20, big-endian.",
        ),
        Goal::new(
            "It gives the board's ports",
            answers().any(|smp| {
                smp.attribute_id() == NodeInfo::ID
                    && usize::from(smp.attribute::<NodeInfo>().port_count()) == board.ports().len()
            }),
            "Their number goes at byte 3. port_count() knows it.",
        ),
        Goal::new(
            "The manager sets PortInfo",
            lid.is_some(),
            "It first needs a NodeInfo of type 1, with its ports and the port that was asked.",
        ),
        Goal::new(
            "The chip has that LID",
            lid == Some(IbcCtrlB(seen.value(Reg::IbcCtrlB)).lid()),
            "Put it in IBCCtrlB_0.IB_DLID.",
        ),
        Goal::new(
            "The port is Active, at the manager's word",
            seen.smps_until_active.is_some_and(|count| seen.received_smps[..count].iter().any(asks_for_active)),
            "Move the link when a Set asks for Armed (3) or Active (4), and answer with the state that it then has.",
        ),
    ]
}
