//! The vfio-user server. Internal to qibemu, with no stable interface.
