"""Types from protein intensities (CODEX and its kin), which no count likelihood may see."""
