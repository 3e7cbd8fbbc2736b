//! InfiniBand packets, CRCs and management datagrams.
