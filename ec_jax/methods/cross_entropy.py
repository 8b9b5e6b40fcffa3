"""The baseline: one network, trained on all given labels, with the best epoch chosen by validation."""

from ec_jax.stages import Settings, Setup, Stage


def defaults() -> Settings:
    return {}


def build(setup: Setup) -> list[Stage]:
    return [setup.build_supervised_stage("training")]
