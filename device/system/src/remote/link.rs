//! Link training across the socket.
//!
//! It goes in rounds. In a round each side offers once, and trains when it has both offers. A side that falls, or takes
//! its offer back, says `Down` and believes nothing until it hears `Down` too. So a flap, however short, ends the round
//! on both sides, and nothing of an old round is taken for part of a new one.

use qibemu_mad::link::{Change, End, Offer};
use qibemu_topology::FULL_RATE;

use super::frame::{Frame, ProtocolError};

#[derive(Default)]
pub struct Link {
    /// What our port offers now, as far as the cable allows, if it is training.
    near: Option<Offer>,
    round: Round,
    down_owed: bool,
    down_awaited: bool,
}

#[derive(Default)]
struct Round {
    ours: Option<Offer>,
    theirs: Option<Offer>,
    trained: bool,
}

impl Link {
    /// What the stub shows to our port.
    pub fn end(&self) -> End {
        match self.round {
            Round { trained: true, .. } => End::Up,
            Round { ours: Some(_), theirs: Some(offer), .. } => End::Training(offer),
            _ => End::Silent,
        }
    }

    /// True if that is a change.
    pub fn set_near_end(&mut self, end: End) -> bool {
        let near = match end {
            End::Training(offer) => Some(offer.and(FULL_RATE)),
            End::Silent | End::Up => None,
        };
        // Once trained, it is the cable's rule that says when the link is lost.
        let withdrawn = !self.round.trained && self.round.ours.is_some_and(|ours| Some(ours) != near);
        if withdrawn {
            self.fall();
        }
        std::mem::replace(&mut self.near, near) != near || withdrawn
    }

    pub fn change(&mut self, change: Change) {
        match (change, self.end()) {
            (Change::Trained(rate), End::Training(theirs))
                if self.round.ours.and_then(|ours| ours.agree(theirs)) == Some(rate) =>
            {
                self.round.trained = true;
            }
            // Any other rate comes of an offer that the far side never heard.
            (Change::Trained(_), End::Training(_)) | (Change::Lost, End::Up) => self.fall(),
            _ => {}
        }
    }

    fn fall(&mut self) {
        (self.round, self.down_owed, self.down_awaited) = (Round::default(), true, true);
    }

    pub fn receive_offer(&mut self, offer: Offer) -> Result<(), ProtocolError> {
        if !self.down_awaited && self.round.theirs.replace(offer).is_some() {
            return Err(ProtocolError::Violation("a second offer in one round"));
        }
        Ok(())
    }

    pub fn receive_down(&mut self) {
        if !std::mem::take(&mut self.down_awaited) {
            (self.round, self.down_owed) = (Round::default(), true);
        }
    }

    /// The next thing to say. It counts as said.
    pub fn poll_frame(&mut self) -> Option<Frame> {
        if std::mem::take(&mut self.down_owed) {
            return Some(Frame::Down);
        }
        let offer = self.near.filter(|_| !self.down_awaited && self.round.ours.is_none())?;
        self.round.ours = Some(offer);
        Some(Frame::Offer(offer))
    }

    /// Forgets the far side.
    pub fn disconnect(&mut self) {
        *self = Self { near: self.near, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use qibemu_fabric::cable;
    use qibemu_mad::link::{Rate, Speeds, Widths};

    use super::*;

    const FAST: Offer = Offer { widths: Widths::X1_OR_X4, speeds: Speeds::UP_TO_QDR };
    const SLOW: Offer = Offer { widths: Widths::X4, speeds: Speeds::UP_TO_DDR };

    /// A server: a real port, the stub that faces it, and the frames that are on their way to it.
    struct Side {
        link: Link,
        offer: Offer,
        port: End,
        rate: Option<Rate>,
        falls: u32,
        arriving: VecDeque<Frame>,
    }

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Speak,
        Hear,
        Train,
        Silence,
        Offer(Offer),
    }

    impl Side {
        fn show(&mut self, end: End) {
            self.falls += u32::from(self.port == End::Up);
            self.port = end;
        }

        /// A turn of the subnet's thread.
        fn train(&mut self) {
            self.link.set_near_end(self.port);
            let [for_port, for_stub] = cable::changes([self.port, self.link.end()]);
            match for_port {
                Some(Change::Trained(rate)) => (self.port, self.rate) = (End::Up, Some(rate)),
                Some(Change::Lost) => self.show(End::Training(self.offer)),
                None => {}
            }
            for_stub.into_iter().for_each(|change| self.link.change(change));
            self.link.set_near_end(self.port);
        }
    }

    fn step(sides: &mut [Side; 2], which: usize, step: Step) {
        let side = &mut sides[which];
        match step {
            Step::Speak => {
                let frame = side.link.poll_frame();
                sides[1 - which].arriving.extend(frame);
            }
            Step::Hear => match side.arriving.pop_front() {
                Some(Frame::Offer(offer)) => side.link.receive_offer(offer).unwrap(),
                Some(_) => side.link.receive_down(),
                None => {}
            },
            Step::Train => side.train(),
            Step::Silence => side.show(End::Silent),
            Step::Offer(offer) => {
                side.offer = offer;
                side.show(End::Training(offer));
            }
        }
    }

    fn settle(sides: &mut [Side; 2]) {
        for _ in 0..20 {
            for which in 0..2 {
                [Step::Hear, Step::Train, Step::Speak].into_iter().for_each(|next| step(sides, which, next));
            }
        }
        assert!(sides.iter_mut().all(|side| side.arriving.is_empty() && side.link.poll_frame().is_none()));
    }

    fn trained() -> [Side; 2] {
        let mut sides = [FAST, SLOW].map(|offer| {
            let port = End::Training(offer);
            Side { link: Link::default(), offer, port, rate: None, falls: 0, arriving: VecDeque::new() }
        });
        settle(&mut sides);
        sides
    }

    #[test]
    fn both_ports_train_to_the_best_rate_that_they_share() {
        for side in trained() {
            let rate = Rate { width: Widths::X4, speed: Speeds::DDR };
            assert_eq!((side.port, side.rate, side.falls), (End::Up, Some(rate), 0));
        }
    }

    #[test]
    fn a_flap_that_is_over_at_once_fells_the_far_port_once() {
        let mut sides = trained();
        step(&mut sides, 0, Step::Offer(FAST));
        settle(&mut sides);
        assert_eq!(sides.map(|side| (side.port, side.falls)), [(End::Up, 1); 2]);
    }

    #[test]
    fn a_silent_port_keeps_the_far_one_down() {
        let mut sides = trained();
        step(&mut sides, 0, Step::Silence);
        settle(&mut sides);
        assert_eq!(sides.map(|side| side.port), [End::Silent, End::Training(SLOW)]);
    }

    #[test]
    fn an_offer_cannot_be_changed_within_a_round() {
        assert!(trained()[0].link.receive_offer(FAST).is_err());
    }

    fn any_step() -> impl Strategy<Value = Step> {
        let upsets = prop::sample::select(vec![Step::Silence, Step::Offer(FAST), Step::Offer(SLOW)]);
        prop_oneof![6 => prop::sample::select(vec![Step::Speak, Step::Hear, Step::Train]), 1 => upsets]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7322), failure_persistence: None, ..Default::default() })]

        #[test]
        fn in_any_order_no_fall_is_missed_and_the_link_returns(
            steps in prop::collection::vec((0..2usize, any_step()), 0..120),
        ) {
            let mut sides = trained();
            steps.into_iter().for_each(|(which, next)| step(&mut sides, which, next));
            for side in sides.iter_mut().filter(|side| side.port == End::Silent) {
                side.port = End::Training(side.offer);
            }
            settle(&mut sides);
            let [a, b] = sides;
            prop_assert_eq!([a.port, b.port], [End::Up; 2]);
            prop_assert_eq!([a.rate, b.rate], [a.offer.agree(b.offer); 2]);
            prop_assert_eq!(a.falls > 0, b.falls > 0);
        }
    }
}
