//! The bugs of the stock kernel that a plan can meet. The manual's page on Linux bugs has each under its title.

pub struct KnownBug {
    pub title: &'static str,
    /// A regular expression for its report, in the manner of `--allow-warning`.
    pub pattern: &'static str,
    /// Whether it leaves damage, so that other failures in its round may be its effects.
    pub does_damage: bool,
}

pub const KNOWN_BUGS: &[KnownBug] = &[
    KnownBug {
        title: "A halt of send DMA unmaps descriptors twice",
        pattern: r"(?s)(iommu_dma_unmap|check_unmap).*clear_sdma_activelist",
        does_damage: false,
    },
    KnownBug {
        title: "The fallback to INTx runs in a timer",
        pattern: r"(?s)from IRQ context.*verify_interrupt",
        does_damage: true,
    },
    KnownBug {
        title: "Loopback takes two locks in the wrong order",
        pattern: r"(?s)circular locking.*rvt_ruc_loopback",
        does_damage: false,
    },
    KnownBug {
        title: "Removing an IPoIB interface leaks its queues",
        pattern: r"(?s)Destroy of kernel (CQ|SRQ).*ipoib_dev_uninit_default",
        does_damage: true,
    },
];
