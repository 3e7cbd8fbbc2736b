//! What lies between the ports. Internal to qibemu, with no stable interface.
