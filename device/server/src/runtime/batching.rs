//! When an adapter's socket thread looks at its socket next.
//!
//! A thread that sleeps on the socket must be woken by each of the guest's writes, and the guest pays for that. So:
//!
//! | Traffic | The thread | Because |
//! |---|---|---|
//! | None, or a packet now and then | Sleeps on the socket | Someone waits for each packet |
//! | A stream | Polls in rounds, with a pause between them | A whole round shares one wake-up and one interrupt |
//!
//! To the guest, a round looks like a slow bus. Nothing is lost or reordered.

use std::mem;
use std::time::Duration;

use qibemu_mad::Time;
use qibemu_system::Direction;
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

#[derive(Default)]
pub(crate) struct Batching {
    /// Between rounds. With none, the thread sleeps on its socket.
    pause: Option<Duration>,
    /// This round's packets, by [`Direction`].
    packets: [u32; 2],
    run: (Direction, u32),
    saw_run: bool,
    lean_rounds: u32,
    stopped_at: Option<Time>,
    pub last_receiver: Option<NodeId>,
}

impl Batching {
    /// Whether a socket thread will be back soon by itself, and run the timers then.
    pub fn is_polling(&self) -> bool {
        self.pause.is_some()
    }

    #[inline]
    pub fn count_packet(&mut self, direction: Direction) {
        self.packets[direction as usize] = self.packets[direction as usize].saturating_add(1);
        self.run = (direction, if self.run.0 == direction { self.run.1 % RUN + 1 } else { 1 });
        self.saw_run |= self.run.1 == RUN;
    }

    /// The node that got this stream's last packet.
    pub fn streams_to(&self) -> Option<NodeId> {
        self.last_receiver.filter(|_| self.is_polling())
    }

    /// The client has asked for more than a store. Most likely it waits for a reply.
    /// True if it was polling.
    pub fn stop_polling(&mut self, now: Time) -> bool {
        (self.stopped_at, self.last_receiver) = (Some(now), None);
        self.pause.take().is_some()
    }

    /// The pause before the next round, if there is to be one.
    pub fn end_round(&mut self, now: Time) -> Option<Duration> {
        let [sent, received] = mem::take(&mut self.packets);
        let (packets, saw_run) = (sent.max(received), mem::take(&mut self.saw_run));
        self.pause = match self.pause {
            _ if self.stopped_at.is_some_and(|time| now - time < AFTER_REPLY) => None,
            Some(pause) => self.next_pause(pause, packets),
            _ => saw_run.then_some(SHORTEST_PAUSE),
        };
        self.last_receiver = self.streams_to();
        self.pause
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

    struct Clocked(Batching, Time);

    impl Clocked {
        fn new() -> Self {
            Self(Batching::default(), Time::ZERO)
        }

        fn round(&mut self, after: Duration, packets: &[Direction]) -> Option<Duration> {
            self.1 += after;
            packets.iter().for_each(|&direction| self.0.count_packet(direction));
            self.0.end_round(self.1)
        }

        fn stream(&mut self, packets: usize, rounds: usize) -> Option<Duration> {
            (0..rounds).map(|_| self.round(SOON, &vec![Direction::Out; packets])).last().unwrap()
        }
    }

    #[test]
    fn question_and_answer_never_wait_for_a_round() {
        let mut batching = Clocked::new();
        for _ in 0..100 {
            assert_eq!(batching.round(SOON, &[Direction::Out, Direction::Out, Direction::In, Direction::In]), None);
        }
    }

    #[test]
    fn the_pause_is_long_for_a_slow_stream_and_short_for_a_fast_one() {
        let mut batching = Clocked::new();
        assert_eq!(batching.stream(8, 1), Some(SHORTEST_PAUSE));
        assert_eq!(batching.stream(8, 20), Some(LONGEST_PAUSE));
        assert_eq!(batching.stream(100, 20), Some(SHORTEST_PAUSE));
    }

    #[test]
    fn a_stream_outlives_five_lean_rounds_but_not_six() {
        let mut batching = Clocked::new();
        for packets in [32, 1, 2, 0, 0, 0, 32, 0, 2, 1, 0, 0] {
            batching.stream(packets, 1);
            assert!(batching.0.is_polling());
        }
        assert_eq!(batching.round(SOON, &[Direction::In]), None);
    }

    #[test]
    fn a_stream_does_not_inherit_the_receiver_of_the_one_before() {
        let endings: [fn(&mut Clocked); 2] =
            [|batching| _ = batching.stream(0, 6), |batching| _ = batching.0.stop_polling(batching.1)];
        for end in endings {
            let mut batching = Clocked::new();
            batching.0.last_receiver = Some(NodeId(3));
            batching.stream(32, 2);
            assert_eq!(batching.0.streams_to(), Some(NodeId(3)));
            end(&mut batching);
            assert_eq!(batching.round(AFTER_REPLY, &[Direction::In; 32]), Some(SHORTEST_PAUSE));
            assert_eq!(batching.0.streams_to(), None);
        }
    }

    #[test]
    fn a_guest_that_reads_registers_is_not_kept_waiting() {
        let mut batching = Clocked::new();
        batching.stream(32, 5);
        batching.0.stop_polling(batching.1);
        assert!(!batching.0.is_polling());
        assert_eq!(batching.stream(32, 5), None);
        assert_eq!(batching.round(AFTER_REPLY, &[Direction::In; 32]), Some(SHORTEST_PAUSE));
    }
}
