//! When an adapter's socket thread looks at its socket next.
//!
//! A thread that sleeps on the socket must be woken by each of the guest's writes, and the guest pays for that. So:
//!
//! | Traffic | The thread | Because |
//! |---|---|---|
//! | None, or a packet now and then | Sleeps on the socket | Someone waits for each packet |
//! | A stream | Works in rounds, with a pause between them | A whole round shares one wake-up and one interrupt |
//!
//! To the guest, a round looks like a slow bus. Nothing is lost or reordered.

use std::mem;
use std::time::Duration;

use qibemu_mad::Time;
use qibemu_topology::NodeId;

/// So many packets one way, with none coming back, begin a stream. Question and answer make runs of two, with the ACK.
const RUN: u32 = 4;
/// What a round should find: half of Linux's send ring, and all that its handler takes for one interrupt.
const PACKETS_PER_ROUND: u32 = 64;
/// So many rounds in a row that find too little end a stream. Fewer may, while a guest is busy with something else.
const LEAN_ROUNDS: u32 = 6;
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_micros(400);
/// A guest that waits for a reply stands still, so after one such request there is no pause for so long.
const AFTER_REPLY: Duration = Duration::from_millis(10);

/// What to do once the socket is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rest {
    /// Sleep until something comes. The timer thread runs the timers meanwhile.
    #[default]
    UntilWoken,
    /// Leave the socket alone for so long.
    For(Duration),
}

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Way {
    #[default]
    Out,
    In,
}

#[derive(Default)]
pub(crate) struct Pace {
    rest: Rest,
    /// This round's packets, by [`Way`].
    packets: [u32; 2],
    run: (Way, u32),
    saw_run: bool,
    lean_rounds: u32,
    broken_at: Option<Time>,
    last_receiver: Option<NodeId>,
}

impl Pace {
    /// Whether a socket thread will be back soon by itself, and run the timers then.
    pub fn is_streaming(&self) -> bool {
        matches!(self.rest, Rest::For(_))
    }

    #[inline]
    pub fn count_packet(&mut self, way: Way) {
        self.packets[way as usize] = self.packets[way as usize].saturating_add(1);
        self.run = (way, if self.run.0 == way { self.run.1 % RUN + 1 } else { 1 });
        self.saw_run |= self.run.1 == RUN;
    }

    pub fn note_receiver(&mut self, node: NodeId) {
        self.last_receiver = Some(node);
    }

    /// The node that got this stream's last packet.
    pub fn streams_to(&self) -> Option<NodeId> {
        self.last_receiver.filter(|_| self.is_streaming())
    }

    /// The client has asked for more than a store. Most likely it waits for a reply.
    pub fn break_stream(&mut self, now: Time) {
        (self.rest, self.broken_at, self.last_receiver) = (Rest::UntilWoken, Some(now), None);
    }

    pub fn end_round(&mut self, now: Time) -> Rest {
        let [sent, received] = mem::take(&mut self.packets);
        let (packets, saw_run) = (sent.max(received), mem::take(&mut self.saw_run));
        let pause = match self.rest {
            _ if self.broken_at.is_some_and(|time| now - time < AFTER_REPLY) => None,
            Rest::For(pause) => self.next_pause(pause, packets),
            _ => saw_run.then_some(SHORTEST_PAUSE),
        };
        self.rest = pause.map_or(Rest::UntilWoken, Rest::For);
        self.last_receiver = self.streams_to();
        self.rest
    }

    /// A sender with few messages in flight waits for us during the pause. Its rounds are lean, and the pause ends.
    fn next_pause(&mut self, pause: Duration, packets: u32) -> Option<Duration> {
        let is_lean = packets < RUN - 1;
        self.lean_rounds = if is_lean { self.lean_rounds + 1 } else { 0 };
        if self.lean_rounds == LEAN_ROUNDS {
            self.lean_rounds = 0;
            return None;
        }
        let pause = if is_lean {
            pause * 3 / 4
        } else if packets < PACKETS_PER_ROUND {
            pause * 9 / 8
        } else {
            pause * 7 / 8
        };
        Some(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOON: Duration = Duration::from_micros(10);

    struct Clocked(Pace, Time);

    impl Clocked {
        fn new() -> Self {
            Self(Pace::default(), crate::clock::now())
        }

        fn round(&mut self, after: Duration, packets: &[Way]) -> Rest {
            self.1 += after;
            packets.iter().for_each(|&way| self.0.count_packet(way));
            self.0.end_round(self.1)
        }

        fn stream(&mut self, packets: usize, rounds: usize) -> Option<Rest> {
            (0..rounds).map(|_| self.round(SOON, &vec![Way::Out; packets])).last()
        }
    }

    #[test]
    fn question_and_answer_never_wait_for_a_round() {
        let mut pace = Clocked::new();
        for _ in 0..100 {
            assert_eq!(pace.round(SOON, &[Way::Out, Way::Out, Way::In, Way::In]), Rest::UntilWoken);
        }
    }

    #[test]
    fn the_pause_is_long_for_a_slow_stream_and_short_for_a_fast_one() {
        let mut pace = Clocked::new();
        assert_eq!(pace.stream(8, 1), Some(Rest::For(SHORTEST_PAUSE)));
        assert_eq!(pace.stream(8, 20), Some(Rest::For(LONGEST_PAUSE)));
        assert_eq!(pace.stream(100, 20), Some(Rest::For(SHORTEST_PAUSE)));
    }

    #[test]
    fn a_stream_outlives_five_lean_rounds_but_not_six() {
        let mut pace = Clocked::new();
        for packets in [32, 1, 2, 0, 0, 0, 32, 0, 2, 1, 0, 0] {
            pace.stream(packets, 1);
            assert!(pace.0.is_streaming());
        }
        assert_eq!(pace.round(SOON, &[Way::In]), Rest::UntilWoken);
    }

    #[test]
    fn a_stream_does_not_inherit_the_receiver_of_the_one_before() {
        let endings: [fn(&mut Clocked); 2] = [|pace| _ = pace.stream(0, 6), |pace| pace.0.break_stream(pace.1)];
        for end in endings {
            let mut pace = Clocked::new();
            pace.0.note_receiver(NodeId(3));
            pace.stream(32, 2);
            assert_eq!(pace.0.streams_to(), Some(NodeId(3)));
            end(&mut pace);
            assert_eq!(pace.round(AFTER_REPLY, &[Way::In; 32]), Rest::For(SHORTEST_PAUSE));
            assert_eq!(pace.0.streams_to(), None);
        }
    }

    #[test]
    fn a_guest_that_reads_registers_is_not_kept_waiting() {
        let mut pace = Clocked::new();
        pace.stream(32, 5);
        pace.0.break_stream(pace.1);
        assert!(!pace.0.is_streaming());
        assert_eq!(pace.stream(32, 5), Some(Rest::UntilWoken));
        assert_eq!(pace.round(AFTER_REPLY, &[Way::In; 32]), Rest::For(SHORTEST_PAUSE));
    }
}
