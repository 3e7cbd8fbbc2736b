//! The parts of the chip, by which registers are grouped.

macro_rules! blocks {
    ($($block:ident $title:literal;)*) => {
        /// A part of the chip that has registers of its own.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Block {
            $(#[doc = concat!($title, ".")] $block,)*
        }

        impl Block {
            /// Every block.
            pub const ALL: &[Self] = &[$(Self::$block,)*];

            /// Its heading in the manual.
            pub const fn title(self) -> &'static str {
                match self {
                    $(Self::$block => $title,)*
                }
            }
        }
    };
}

blocks! {
    Identity "Identity and reset";
    Interrupts "Interrupts and errors";
    Pins "GPIO pins, I2C and LEDs";
    Link "The link controller";
    Serdes "SerDes access";
    Signal "Signal shaping";
    SendBuffers "Send buffers";
    SendDma "Send DMA";
    SendChecks "Send checks";
    Arbitration "Lane arbitration";
    Receive "Steering, header queues and eager buffers";
    Expected "Expected receives and TID flows";
    Counters "Counters";
    Sampling "Traffic samples";
    CacheHints "Cache hints";
    Diagnostics "Inner memories, JTAG and the logic analyser";
    MemoryErrors "Errors in the inner memories";
    Silicon "Flash, fuses and sensors";
}
