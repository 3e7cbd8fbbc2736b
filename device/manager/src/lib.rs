//! The subnet manager and administrator. Internal to qibemu, with no stable interface.
