//! Nodes and cables, and the files that describe them. Internal to qibemu, with no stable interface.
