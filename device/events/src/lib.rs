//! The typed event stream. Internal to qibemu, with no stable interface.
