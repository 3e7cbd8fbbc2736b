//! A guest that does anything at all to a working chip.

mod guest;
mod watch;

use qibemu_chip::{Board, Defect, Identity, Injection};
use qibemu_kit::chip::{FakeHost, Port, Rig};
use qibemu_mad::{Guid, Time};
use qibemu_regs::Reg;
use strum::VariantArray;

use self::guest::Guest;
use crate::Target;
use crate::input::Input;

/// How many of the guest's actions are repeated after the reset.
const REPEATED_ACTS: usize = 12;

/// Register accesses, descriptors, packets, cables, faults and time. `watch.rs` checks each call into the chip.
#[derive(Default)]
pub struct Chip;

impl Target for Chip {
    fn run(&mut self, bytes: &[u8]) {
        let mut input = Input::new(bytes);
        let card = identity(&mut input);
        let rig = Rig { chip: qibemu_chip::Chip::new(card), host: FakeHost::default(), now: Time::ZERO };
        let new = visible_state(&rig);
        let mut guest = Guest::bring_up(card.board, rig);
        (0..REPEATED_ACTS).for_each(|_| guest.act(&mut input));
        let history = guest.watch.history.clone();
        while !input.is_empty() {
            guest.act(&mut input);
        }

        let mut rig = guest.watch.rig;
        Port::ALL.into_iter().for_each(|port| rig.inject(Injection::InsertModule(port)));
        rig.chip.reset(rig.now, &mut rig.host);
        assert!(visible_state(&rig) == new, "a reset left the registers unlike a new chip's");

        // What no register shows must be as new too.
        rig.host = FakeHost::default();
        let (mut guest, mut input) = (Guest::bring_up(card.board, rig), Input::new(bytes));
        identity(&mut input);
        (0..REPEATED_ACTS).for_each(|_| guest.act(&mut input));
        assert!(guest.watch.history == history, "after a reset, the chip behaved unlike a new one");
    }
}

fn identity(input: &mut Input) -> Identity {
    let board = input.pick(&[Board::Qle7340, Board::Qle7342]);
    Identity { board, guid: Guid(0x0011_7500_00ab_cdef), defect: input.one_in(8).then(|| input.pick(Defect::VARIANTS)) }
}

fn visible_state(rig: &Rig) -> (Vec<u64>, Vec<u8>, Option<Time>) {
    let mut config = vec![0; qibemu_chip::CONFIG_SPACE_SIZE];
    rig.chip.read_config(0, &mut config);
    // The start of each array will do. All of the eager and TID arrays would take most of a run's time.
    let words = Reg::ALL.iter().flat_map(|reg| reg.locations().take(64));
    (words.map(|word| rig.chip.peek(word.offset())).collect(), config, rig.chip.deadline())
}
