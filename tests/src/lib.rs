//! The whole-system suite. Internal to qibemu, with no stable interface.
