"""Running a method's stages in order: train, select, reinitialise."""

import functools
import time

import numpy as np

from ec_jax.runtime import process
from ec_jax.runtime.sharding import fetch_arrays, fetch_examples
from ec_jax.runtime.trees import Arrays, flatten_tree
from ec_jax.stages import Selection
from ec_jax.training import backbone
from ec_jax.training.context import TrainingContext
from ec_jax.training.epoch_loop import Trainer
from ec_jax.training.state import Position, Record, RunState, StageResult


def run_stages(context: TrainingContext, run: RunState, resumed: Arrays) -> RunState:
    """Runs all stages from `run.position.stage`. `resumed` holds the arrays of a stage in progress."""
    for index in range(run.position.stage, len(context.stages)):
        if context.stages[index].needs_noise and run.noise_rate == 0:
            run = run.replace(position=Position(stage=index + 1))
            continue
        process.limit_memory_mappings()
        trainer = Trainer(context, run)
        run = _finish_stage(trainer, trainer.fit(resumed))
        # The end is saved twice, so that a finished run can fall back on a checkpoint that is finished too.
        for _ in range(2 if index == len(context.stages) - 1 else 1):
            context.store.save_checkpoint(run, {})
    return run


def _finish_stage(trainer: Trainer, result: StageResult) -> RunState:
    context = trainer.context
    stage = trainer.stage
    position = result.position
    run = trainer.run.replace(position=Position(stage=position.stage + 1), metrics=result.metrics)
    record = {
        "name": stage.name,
        "epochs": position.epoch,
        "best_epoch": position.best_epoch,
        "validation_accuracy": position.best_accuracy,
        "num_examples": len(trainer.indices),
    }
    if stage.estimates_noise and run.noise_rate is None:
        from ec_jax.training import noise_rate  # It needs SciPy, which is slow to import.

        run = run.replace(noise_rate=noise_rate.estimate_noise_rate(context, trainer.steps.scorer, result.weights))
        fraction = f"about {run.noise_rate:.1%}" if run.noise_rate else "none"
        context.progress.print_message(f"{stage.name}: to this model, {fraction} of the labels seem wrong.")

    if stage.selector.select:
        start_time = time.perf_counter()
        rate = context.devices.put_arrays(np.float32(run.noise_rate or 0))
        selector_context = trainer.selector_context._replace(noise_rate=rate)
        score_examples = functools.partial(trainer.score_examples, result.weights)
        selection = stage.selector.select(result.selector, selector_context, position.epoch, score_examples)
        run, counts = _apply_selection(context, run, selection)
        run = run.replace(selection_seconds=run.selection_seconds + time.perf_counter() - start_time)
        record |= counts
        if selection.noise_range is not None:
            record["noise_range"] = [round(float(rate), 4) for rate in fetch_arrays(selection.noise_range)]
        marked = "".join(
            f"; {counts[f'num_{name}']:,} were {name}" for name in selection.marks if counts[f"num_{name}"]
        )
        kept = f"kept {counts['num_kept']:,} of {len(trainer.indices):,}"
        context.progress.print_message(f"{stage.name}: after {position.epoch} epochs, {kept}{marked}.")

    later_stages = context.stages[position.stage + 1 :]
    pretrained = backbone.extract_backbone(fetch_arrays(result.weights)) if stage.pretrains else run.backbone
    model = flatten_tree(fetch_arrays(result.weights)) if not later_stages or later_stages[0].continues else {}
    return run.replace(stages=(*run.stages, record), model=model, backbone=pretrained if later_stages else {})


def _apply_selection(context: TrainingContext, run: RunState, selection: Selection) -> tuple[RunState, Record]:
    """Returns the run after `selection`, and the numbers of kept and marked examples."""
    keep, order, columns, marks = fetch_examples(selection[:4], context.num_examples)
    labels = context.loader.labels
    was_kept = ~context.validation & (run.removed_in == 0)
    keep &= ~context.validation
    # A class that lost every example could never be predicted again, so it keeps its most trusted one.
    is_empty_class = np.bincount(labels[keep], minlength=context.num_classes) == 0
    candidates = np.flatnonzero(was_kept & is_empty_class[labels])
    candidates = candidates[np.lexsort([key[candidates] for key in order[::-1]])]
    keep[candidates[np.unique(labels[candidates], return_index=True)[1]]] = True

    removed_in = np.where(keep, 0, run.removed_in)
    removed_in[was_kept & ~keep] = 1 + sum("num_kept" in record for record in run.stages)
    counts = {f"num_{name}": int((mask & ~keep).sum()) for name, mask in marks.items()}
    marks = {name: (run.get_mark(name) | marks.get(name, False)) & ~keep for name in run.marks | marks}
    run = run.replace(removed_in=removed_in, marks=marks, columns=columns | run.columns)
    if selection.noise_rate is not None:
        run = run.replace(noise_rate=round(float(fetch_arrays(selection.noise_rate)), 4))
    return run, {"num_kept": int(keep.sum())} | counts
