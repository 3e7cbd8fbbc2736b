//! A cable's rate as a tool has shown it.

use crate::rate::Limit;

/// The speed of one lane in Gb/s, as `iblinkinfo` and as a `.lst` file give it.
const LANE_SPEEDS: [(&str, [&str; 2]); 8] = [
    ("SDR", ["2.5", "2.5"]),
    ("DDR", ["5.0", "5"]),
    ("QDR", ["10.0", "10"]),
    ("FDR", ["14.0625", "14"]),
    ("EDR", ["25.78125", "25"]),
    ("HDR", ["53.125", "50"]),
    ("NDR", ["106.25", "100"]),
    ("XDR", ["212.5", "200"]),
];

const UNNAMED: &str = "a width that the tool could not name is taken as 4X, and such a speed as QDR";
const UNEQUAL: &str = "the two ends of a cable show different rates, so it gets the lower";

/// A part is `None` where the tool is older than the hardware, and has no name for it.
#[derive(Clone, Copy, Default)]
pub(super) struct ShownRate {
    pub width: Option<Limit>,
    pub speed: Option<Limit>,
}

impl ShownRate {
    /// From words such as `4x` and `QDR`, `10.0` or `???`.
    pub fn new(width: &str, speed: &str) -> Option<Self> {
        let part = |text: &str, read: fn(&str) -> Option<Limit>| match text.trim_start_matches('?') {
            "" if !text.is_empty() => Some(None),
            _ => read(text).map(Some),
        };
        let speed = LANE_SPEEDS.iter().find(|(_, figures)| figures.contains(&speed)).map_or(speed, |(name, _)| name);
        Some(Self { width: part(width, Limit::width)?, speed: part(speed, Limit::speed)? })
    }

    /// What to warn of, if one end of a cable shows this and the other `far`.
    pub fn doubt(self, far: Self) -> Option<&'static str> {
        let [near, far] = [self.or(far), far.or(self)];
        let standard = |shown: Self| (shown.limit().rate().width, shown.limit().rate().speed.standard());
        if near.is_named() { (standard(near) != standard(far)).then_some(UNEQUAL) } else { Some(UNNAMED) }
    }

    /// From one word, such as `4xQDR` or `??SDR`.
    pub fn joined(word: &str) -> Option<Self> {
        let (width, speed) = word.strip_prefix("??").map(|speed| ("??", speed)).or(word.split_once(['x', 'X']))?;
        Self::new(width, speed)
    }

    pub fn is_named(self) -> bool {
        self.width.is_some() && self.speed.is_some()
    }

    /// This, with `other` for a part that has no name.
    pub fn or(self, other: Self) -> Self {
        Self { width: self.width.or(other.width), speed: self.speed.or(other.speed) }
    }

    pub fn limit(self) -> Limit {
        [self.width, self.speed].into_iter().flatten().fold(Limit::NONE, Limit::and)
    }
}
