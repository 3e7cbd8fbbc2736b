//! Registers and in-memory formats of the QLogic IBA7322 InfiniBand adapter.
