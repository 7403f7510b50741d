from rankwise.errors import RankwiseError


class ServiceError(RankwiseError):
    """A program that Rankwise depends on cannot be installed, started or reached."""
