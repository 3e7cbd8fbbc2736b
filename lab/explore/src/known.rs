//! The bugs of the stock kernel that a plan can meet. The manual's page on Linux bugs has each under its title.

pub struct KnownBug {
    pub title: &'static str,
    /// A regular expression for its report, in the manner of `--allow-warning`.
    pub pattern: &'static str,
    /// Whether the guest is of no use afterwards, so that the rest of the round says nothing.
    pub is_fatal: bool,
}

pub const KNOWN_BUGS: &[KnownBug] = &[
    KnownBug {
        title: "A halt of send DMA unmaps descriptors twice",
        pattern: r"(?s)(iommu_dma_unmap|check_unmap).*clear_sdma_activelist",
        is_fatal: false,
    },
    KnownBug {
        title: "Loopback takes two locks in the wrong order",
        pattern: r"(?s)circular locking.*rvt_ruc_loopback",
        is_fatal: false,
    },
];
