//! The bugs of the stock kernel that a plan can meet. The manual's page on Linux bugs has each under its title.

pub struct KnownBug {
    pub title: &'static str,
    /// A regular expression for its report, in the manner of `--allow-warning`.
    pub pattern: &'static str,
    pub effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The kernel reports it, and goes on unharmed.
    Harmless,
    /// Other failures in its round may be its effects.
    Damage,
    /// Nothing can let it pass. Other bugs may crash in the same place, so the kernel must have logged these words too.
    CrashAfter(&'static str),
}

pub const KNOWN_BUGS: &[KnownBug] = &[
    KnownBug {
        title: "A halt of send DMA unmaps descriptors twice",
        pattern: r"(?s)(iommu_dma_unmap|check_unmap).*clear_sdma_activelist",
        effect: Effect::Harmless,
    },
    KnownBug {
        title: "The fallback to INTx runs in a timer",
        pattern: r"(?s)from IRQ context.*verify_interrupt",
        effect: Effect::Damage,
    },
    KnownBug {
        title: "Loopback takes two locks in the wrong order",
        pattern: r"(?s)circular locking.*rvt_ruc_loopback",
        effect: Effect::Harmless,
    },
    KnownBug {
        title: "lockdep takes the queues of QP0 and QP1 for one",
        pattern: r"(?s)circular locking.*mad_queue->lock.*qib_bad_pkey",
        effect: Effect::Harmless,
    },
    KnownBug {
        title: "Removing an IPoIB interface leaks its queues",
        pattern: r"(?s)Destroy of kernel (CQ|SRQ).*ipoib_dev_uninit_default",
        effect: Effect::Damage,
    },
    KnownBug {
        title: "IPoIB handles a completion of a connection that it has freed",
        pattern: r"ipoib_cm_handle_tx_wc",
        effect: Effect::CrashAfter("sends not completed"),
    },
];
