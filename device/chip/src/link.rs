//! A port's link: training, and the logical states that a subnet manager walks it through.
//!
//! ```text
//! Disabled --Poll, Sleep--> Polling or Sleep --trained--> Init --Arm--> Armed --Active--> Active
//!     ^------ Disable ------------'   ^------- Down, signal lost, IBLinkEn cleared -----------'
//! ```
//!
//! In loopback the port is silent on its cable, and goes through the same states with itself as the peer.

use std::time::Duration;

use qibemu_mad::Time;
use qibemu_mad::link::{Change, End, Offer, PhysicalState, PortState, Rate, Speeds, Widths};
use qibemu_regs::layout::{IbcCtrlA, IbcCtrlB, IbcStatusA, PortErrors};
use qibemu_regs::{Port, Reg};
use qibemu_trace::Event;
use serde::{Deserialize, Serialize};

use crate::registers::RegisterFile;
use crate::step::Step;

/// How long a port is silent before it trains. A driver that sees its link go down resets the link controller once
/// more (`qib_7322_ib_updown`); a link that was already up again would go down again.
const TRAINING_TIME: Duration = Duration::from_millis(100);

/// How long a link stays down if the driver does not read its state. Under emulation an interrupt can take longer
/// than any real training, and a driver that misses Down never learns the new link's rate.
const UNSEEN_DOWN_TIME: Duration = Duration::from_secs(2);

/// How long error recovery holds up a link. A guess, well below RC's usual timeout.
const RECOVERY_TIME: Duration = Duration::from_millis(6);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    Disabled,
    Polling,
    /// Trains as Polling does, or two ports back to back would never link: Linux starts its ports in Sleep.
    Sleeping,
    Up(Rate, PortState),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    port: Port,
    state: State,
    silent_until: Option<Time>,
    /// The link went down, and the driver has not read `IBCStatusA` since.
    down_unseen: bool,
    recovering_until: Option<Time>,
}

impl Link {
    pub fn new(port: Port) -> Self {
        Self { port, state: State::Polling, silent_until: None, down_unseen: false, recovering_until: None }
    }

    pub fn port_state(&self) -> PortState {
        if let State::Up(_, state) = self.state { state } else { PortState::DOWN }
    }

    pub fn physical_state(&self) -> PhysicalState {
        match self.state {
            State::Disabled => PhysicalState::DISABLED,
            State::Polling => PhysicalState::POLLING,
            State::Sleeping => PhysicalState::SLEEP,
            State::Up(..) => PhysicalState::LINK_UP,
        }
    }

    pub fn rate(&self) -> Option<Rate> {
        if let State::Up(rate, _) = self.state { Some(rate) } else { None }
    }

    pub fn end(&self, regs: &RegisterFile) -> End {
        if self.control(regs).loopback() { End::Silent } else { self.signal(regs) }
    }

    fn signal(&self, regs: &RegisterFile) -> End {
        match self.state {
            State::Up(..) => End::Up,
            State::Disabled => End::Silent,
            _ if self.silent_until.is_some() || !self.control(regs).enabled() => End::Silent,
            _ => End::Training(offer(IbcCtrlB(regs[Reg::IbcCtrlB.of(self.port)]))),
        }
    }

    pub fn cable_changed(&mut self, step: &mut Step, change: Change) {
        match (change, self.end(step.regs)) {
            (Change::Trained(rate), End::Training(offer))
                if offer.agree(Offer { widths: rate.width, speeds: rate.speed }) == Some(rate) =>
            {
                self.enter(step, State::Up(rate, PortState::INIT));
            }
            (Change::Lost, End::Up) => self.enter(step, self.default_down_state(step.regs)),
            _ => {}
        }
    }

    /// Follows a write to `IBCCtrlA`, which held `before`.
    pub fn control_written(&mut self, step: &mut Step, before: IbcCtrlA) {
        let control = self.control(step.regs);
        step.regs[Reg::IbcCtrlA.of(self.port)] &= !(IbcCtrlA::PHYSICAL_COMMAND | IbcCtrlA::LINK_COMMAND).0;

        let has_new_partner = control.loopback() != before.loopback();
        let goes_down = control.link_command() == IbcCtrlA::DOWN || !control.enabled() || has_new_partner;
        let next = match (self.state, control.physical_command()) {
            (_, IbcCtrlA::DISABLE) => State::Disabled,
            // Poll and Sleep alone leave a link up: Linux sends Sleep seconds after probe, whatever has happened.
            (State::Up(rate, state), _) if !goes_down => State::Up(rate, promoted(state, control.link_command())),
            (_, IbcCtrlA::POLL) => State::Polling,
            (_, IbcCtrlA::SLEEP) => State::Sleeping,
            (State::Up(..), _) => self.default_down_state(step.regs),
            (down, _) => down,
        };
        let starts = !before.enabled() || self.state == State::Disabled || has_new_partner;
        if control.enabled() && starts && !self.down_unseen {
            self.silent_until = Some(step.now + TRAINING_TIME);
        }
        self.enter(step, next);

        // The driver waits for this event after such a command, even if the state is the one that it asked for.
        if control.physical_command() != 0 || control.link_command() == IbcCtrlA::DOWN {
            step.raise_port_error(self.port, PortErrors::LINK_CHANGED);
        }
    }

    /// Follows a read of `IBCStatusA`.
    pub fn status_read(&mut self, now: Time) {
        if std::mem::take(&mut self.down_unseen) {
            self.silent_until = Some(now + TRAINING_TIME);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.silent_until.into_iter().chain(self.recovering_until).min()
    }

    pub fn advance(&mut self, step: &mut Step) {
        if self.silent_until.take_if(|until| *until <= step.now).is_some() {
            self.down_unseen = false;
        }
        if self.recovering_until.take_if(|until| *until <= step.now).is_some() {
            self.update_status(step);
        }
        self.train_in_loopback(step);
    }

    /// Does nothing outside loopback. Call it whenever the port may have begun to offer a rate.
    pub fn train_in_loopback(&mut self, step: &mut Step) {
        if self.control(step.regs).loopback()
            && let End::Training(offer) = self.signal(step.regs)
            && let Some(rate) = offer.agree(offer)
        {
            self.enter(step, State::Up(rate, PortState::INIT));
        }
    }

    /// Retrains a link that is up. It sends nothing meanwhile, and then has the state that it had.
    pub fn recover(&mut self, step: &mut Step) {
        if self.rate().is_some() {
            step.count(Reg::LinkErrRecoveryCnt.of(self.port), 1);
            self.recovering_until = Some(step.now + RECOVERY_TIME);
            self.update_status(step);
        }
    }

    pub fn is_recovering(&self) -> bool {
        self.recovering_until.is_some()
    }

    pub fn control(&self, regs: &RegisterFile) -> IbcCtrlA {
        IbcCtrlA(regs[Reg::IbcCtrlA.of(self.port)])
    }

    fn default_down_state(&self, regs: &RegisterFile) -> State {
        if self.control(regs).sleep_when_down() { State::Sleeping } else { State::Polling }
    }

    fn enter(&mut self, step: &mut Step, next: State) {
        let was_up = self.rate().is_some();
        if std::mem::replace(&mut self.state, next) == next {
            return;
        }
        if was_up && self.rate().is_none() {
            step.count(Reg::LinkDownedCnt.of(self.port), 1);
            self.down_unseen = true;
            self.recovering_until = None;
            self.silent_until = Some(step.now + UNSEEN_DOWN_TIME);
        }
        self.update_status(step);
        self.report(step);
    }

    fn update_status(&self, step: &mut Step) {
        step.regs[Reg::IbcStatusA.of(self.port)] = self.status().0;
        step.count(Reg::StatusChangeCnt.of(self.port), 1);
        step.raise_port_error(self.port, PortErrors::LINK_CHANGED);
    }

    pub fn report(&self, step: &mut Step) {
        let (physical, state, rate) = (self.physical_state(), self.port_state(), self.rate());
        step.report(Event::Link { port: self.port, physical, state, rate });
    }

    fn status(&self) -> IbcStatusA {
        let mut status = IbcStatusA::default();
        status.set_training_state(match self.state {
            State::Disabled => IbcStatusA::DISABLED,
            State::Polling => IbcStatusA::POLLING,
            State::Sleeping => IbcStatusA::SLEEPING,
            State::Up(..) if self.is_recovering() => IbcStatusA::RECOVERING,
            State::Up(..) => IbcStatusA::LINK_UP,
        });
        // The state reads Down during recovery, which is why `handle_7322_p_errors` ignores it then.
        status.set_link_state(if self.is_recovering() { 0 } else { self.port_state().0 - PortState::DOWN.0 });
        if let Some(Rate { width, speed }) = self.rate() {
            status.set_four_lanes(width == Widths::X4);
            status.set_ddr(speed == Speeds::DDR);
            status.set_qdr(speed == Speeds::QDR);
        }
        status
    }
}

/// Each command works from one state only (InfiniBand 7.2.7).
fn promoted(state: PortState, command: u8) -> PortState {
    match (state, command) {
        (PortState::INIT, IbcCtrlA::ARM) => PortState::ARMED,
        (PortState::ARMED, IbcCtrlA::ACTIVATE) => PortState::ACTIVE,
        _ => state,
    }
}

fn offer(control: IbcCtrlB) -> Offer {
    let allowed = [(control.sdr(), Speeds::SDR), (control.ddr(), Speeds::DDR), (control.qdr(), Speeds::QDR)];
    Offer {
        widths: match control.widths() {
            0 => Widths::X1,
            1 => Widths::X4,
            _ => Widths::X1_OR_X4,
        },
        speeds: Speeds(allowed.iter().filter(|(allowed, _)| *allowed).map(|(_, speed)| speed.0).sum()),
    }
}
