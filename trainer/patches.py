"""What a plug-in needs in order to read a rollout's patch."""

from rankwise.diffs import files_of

__all__ = ["files_of"]
