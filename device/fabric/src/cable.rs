//! A cable: a rule on its two ends, with no state of its own.

use qibemu_mad::link::{Change, End};

/// What each of two cabled ports must be told. Ask again whenever either end changes.
pub fn changes(ends: [End; 2]) -> [Option<Change>; 2] {
    let told = |near, far| match (near, far) {
        (End::Up, End::Silent | End::Training(_)) => Some(Change::Lost),
        (End::Training(near), End::Training(far)) => near.agree(far).map(Change::Trained),
        _ => None,
    };
    [told(ends[0], ends[1]), told(ends[1], ends[0])]
}

#[cfg(test)]
mod tests {
    use qibemu_mad::link::{Offer, Rate, Speeds, Widths};

    use super::*;

    const ANY: End = End::Training(Offer { widths: Widths::X1_OR_X4, speeds: Speeds::UP_TO_QDR });

    #[test]
    fn training_ends_get_the_best_rate_that_they_share() {
        let slower = End::Training(Offer { widths: Widths::X4, speeds: Speeds::UP_TO_DDR });
        let trained = Change::Trained(Rate { width: Widths::X4, speed: Speeds::DDR });
        assert_eq!(changes([ANY, slower]), [Some(trained); 2]);
    }

    #[test]
    fn ends_that_share_no_width_keep_training() {
        let [narrow, wide] = [Widths::X1, Widths::X4].map(|widths| Offer { widths, speeds: Speeds::SDR });
        assert_eq!(changes([End::Training(narrow), End::Training(wide)]), [None; 2]);
    }

    #[test]
    fn a_link_goes_down_when_the_far_end_is_not_up() {
        assert_eq!(changes([End::Up, End::Silent]), [Some(Change::Lost), None]);
        assert_eq!(changes([ANY, End::Up]), [None, Some(Change::Lost)]);
    }

    #[test]
    fn settled_ends_are_left_alone() {
        for ends in [[End::Up; 2], [End::Silent; 2], [ANY, End::Silent]] {
            assert_eq!(changes(ends), [None; 2]);
        }
    }
}
