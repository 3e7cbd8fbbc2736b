//! The IBA7322, with no I/O and no clock. Internal to qibemu, with no stable interface.
