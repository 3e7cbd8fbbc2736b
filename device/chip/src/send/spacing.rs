//! The rule that a `SendCtrl` register takes no two writes back to back (`sendctrl_7322_mod`).
//!
//! It holds for each register alone: iPXE writes `SendCtrl_0`, `SendCtrl_1` and `SendCtrl` in a row, on real cards.
//! Any other access separates two writes. A pause does not, since posted writes reach the chip in bursts.

use qibemu_regs::{Reg, Target};
use qibemu_trace::Mistake;
use serde::{Deserialize, Serialize};

use crate::step::Step;

/// If the latest access was a write to a `SendCtrl`: its offset, and ones in the bytes written since any other access.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Spacing(Option<(u64, u64)>);

impl Spacing {
    pub fn read(&mut self) {
        self.0 = None;
    }

    /// `covered` has ones in the bytes written. A register's two halves make one write.
    #[inline]
    pub fn written(&mut self, step: &mut Step, target: Target, covered: u64) {
        let latest = self.0.take();
        if let Target::Register(location) = target
            && matches!(location.reg(), Reg::SendCtrl | Reg::PortSendCtrl)
        {
            let mut earlier = latest.filter(|&(offset, _)| offset == location.offset()).map_or(0, |(_, bytes)| bytes);
            if earlier & covered != 0 {
                step.mistake(Mistake::BackToBack(location));
                earlier = 0;
            }
            self.0 = Some((location.offset(), earlier | covered));
        }
    }
}
