"""GAGAR in verl: add `trainer.v1.trainer_mode=gagar` to its command line, and any option as `+rankwise.NAME=VALUE`."""

# Each of our trainer modes, and the one of verl's that it extends.
MODES = {"gagar": "sync", "gagar_colocate_async": "colocate_async", "gagar_separate_async": "separate_async"}
