//! A saved state with any damage.

use std::time::Duration;

use qibemu_kit::simulation::Simulation;

use crate::Target;
use crate::input::Input;

/// The magic and the version come before the checksum, and the body after it.
const CHECKSUM: std::ops::Range<usize> = 16..20;

/// Edits to the file of a busy system. The checksum refuses them. Past a checksum that is made to fit, the file may be
/// taken. A refusal changes nothing, and the undamaged file can always be restored.
pub struct Saved {
    simulation: Simulation,
    file: Vec<u8>,
}

impl Default for Saved {
    fn default() -> Self {
        let simulation = Simulation::new();
        let [mut sender, _] = simulation.boot();
        simulation.play(
            "steps = [
              { name = 'late', do = 'fault add delay --every 10 --time 1s' },
              { do = 'fault add symbol-errors --node node1 --period 1s' },
              { do = 'fault add sdma-halt --node node2' },
              { do = 'send mad --to node1 --attribute NodeInfo' },
              { at = '0s', on = { fault = 'late', hits = 1000 }, do = 'fault clear' },
            ]",
        );
        (0..120).for_each(|_| sender.queue(b"data"));
        sender.ring_doorbell();
        simulation.run_for(Duration::from_millis(1));
        Self { file: simulation.save(), simulation }
    }
}

impl Target for Saved {
    fn run(&mut self, bytes: &[u8]) {
        let (mut input, mut file) = (Input::new(bytes), self.file.clone());
        let fits_checksum = !input.one_in(4);
        for _ in 0..=input.below(3) {
            // Most of a file is registers that hold 0, so an edit moves on to the next byte that does not.
            let from = input.below(file.len() + 1);
            let start = file[from..].iter().position(|&byte| byte != 0).map_or(from, |ahead| from + ahead);
            match input.below(8) {
                0 => file.truncate(start),
                1 | 2 => _ = file.splice(start..file.len().min(start + input.below(12)), input.bytes(12).to_vec()),
                _ => input.damage(file[start..].chunks_mut(32).next().unwrap_or_default(), 3),
            }
        }
        if fits_checksum && let Some(body) = file.get(CHECKSUM.end..) {
            let checksum = crc32fast::hash(body);
            file[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        }
        if self.simulation.restore(&file).is_ok() {
            assert!(fits_checksum || file == self.file, "a damaged file was taken");
            self.simulation.restore(&self.file).unwrap();
        }
        assert!(self.simulation.save() == self.file, "the state has changed");
    }
}
