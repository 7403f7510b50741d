"""Everything that changes or stores weights. It sees tokens and advantages, never tasks or verdicts."""
