//! The goals of each lesson, in the order in which they are tried. Each has its command in `exam.sh`.

use crate::Lesson;

type Goals = &'static [(&'static str, &'static str)];

const BINDS: (&str, &str) = ("The driver takes the card", "binds");
const LEAVES: (&str, &str) = ("remove() gives everything back", "leaves_nothing");
const LEAVES_IN_USE: (&str, &str) = ("It can be removed while the link flaps and ibstat runs", "leaves_while_in_use");
const SURVIVES: (&str, &str) = ("A probe that fails at any call gives everything back", "survives_failures");

pub(super) fn of(lesson: Lesson) -> Goals {
    match lesson.number {
        10 => &[
            BINDS,
            ("The device is enabled, and its BAR claimed and mapped", "claims_the_device"),
            ("The chip is started", "reaches_the_chip"),
            (LEAVES.0, "stops_the_chip"),
            SURVIVES,
        ],
        11 => &[
            BINDS,
            ("An MSI-X vector has a handler", "has_a_handler"),
            ("The driver sees the link come up", "sees_the_link_come_up"),
            ("It follows the cable", "follows_the_cable"),
            ("It misses no change", "misses_no_change"),
            ("It declines an interrupt that has no cause", "declines_a_spurious_interrupt"),
            ("It can be removed while its work runs", LEAVES.1),
            SURVIVES,
        ],
        12 => &[
            BINDS,
            ("The receiver has its memory", "has_a_receiver"),
            ("A packet reaches the driver", "receives 1"),
            ("40 more go round the ring", "gives_buffers_back"),
            ("A packet whose DMA has failed is passed over", "passes_over_a_failed_dma"),
            LEAVES,
            SURVIVES,
        ],
        13 => &[
            BINDS,
            ("A question gets its answer", "is_answered"),
            ("Four processes on two CPUs each get their own", "serves_two_cpus"),
            ("A lost answer costs only its own question", "times_out"),
            LEAVES,
            SURVIVES,
        ],
        14 => &[
            BINDS,
            ("The core has the device", "is_registered"),
            ("ibstat shows its GUID", "shows_its_guid"),
            ("It shows the link's state and rate", "shows_its_link"),
            ("They follow the cable", "shows_each_change"),
            LEAVES_IN_USE,
            SURVIVES,
        ],
        _ => &[
            BINDS,
            ("The manager makes the port Active", "becomes_active"),
            ("The core's cache follows the port's state", "cache_follows_the_state"),
            ("It follows the LID and the LMC", "cache_follows_the_lid"),
            ("It follows the P_Keys", "cache_follows_the_pkeys"),
            ("It follows the prefix", "cache_follows_the_prefix"),
            LEAVES_IN_USE,
        ],
    }
}
