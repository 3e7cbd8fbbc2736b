//! Topology files, as users hand them over.

mod examples;
