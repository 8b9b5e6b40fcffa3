"""`ec-jax fit`: runs an audit, then fits a noise-robust model to the audit's features."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ec_jax.audit.api import AuditSummary, parse_audit_options
from ec_jax.audit.run import AuditOptions, AuditResult, audit_dataset
from ec_jax.fitting.head import MEMBER_DESCRIPTIONS, fit_head
from ec_jax.robust.head import drop_unlabelled_classes
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import PathLike

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def _fit_model(audit: AuditResult, path: Path, options: AuditOptions, finetune: "ConfigDict | None") -> dict[str, Any]:
    """Writes the fitted model to `path`, and returns the `model` entry of the summary."""
    audit = audit._replace(labels=drop_unlabelled_classes(audit.labels, audit.label_errors))
    if audit.feature_norms is None:
        from ec_jax.inference.head_classifier import HeadClassifier

        if finetune is not None:
            raise UserError("--finetune is for images. Omit it for tables, text and feature vectors.")
        head, accuracy = fit_head(audit, options.seed)
        id_column = audit.dataset.columns and audit.dataset.columns.id
        HeadClassifier(head, audit.labels.classes.tolist(), audit.dataset.encoding, id_column).save_model(path)
        description = " plus ".join(MEMBER_DESCRIPTIONS[name] for name in head.weights)
    else:
        from ec_jax.fitting import images

        if finetune is None:
            accuracy = images.fit_linear_probe(audit, path, options)
            description = f"{options.backbone}, with a linear head"
        else:
            accuracy = images.finetune_network(audit, path, options, finetune)
            description = f"{options.backbone}, fine-tuned"
    return {
        "description": description,
        "accuracy": {name: round(float(value), 4) for name, value in accuracy._asdict().items()},
        "num_reviewed": int((audit.confirmed | audit.removed).sum()),
    }


def fit(
    source: PathLike, out: PathLike = "model", *, finetune: "bool | ConfigDict" = False, **options: Any
) -> AuditSummary:
    """Runs `ec-jax fit`, and returns the contents of its `summary.json`.

    An earlier audit in `out` is replaced, and its review decisions are applied.

    Args:
        source: any source that `run_audit` accepts.
        out: the output directory, which `ec_jax.predict` accepts.
        finetune: whether to train the image backbone too, or the config for that, such as `load_config("finetune")`.
        **options: the options of `run_audit`.

    Example:
        >>> import ec_jax
        >>> ec_jax.fit("photos", "model")["model"]["accuracy"]["estimate"]  # doctest: +SKIP
        0.91
    """
    if finetune is True:
        from ec_jax import config_files

        finetune = config_files.load_config("finetune")
    config = None if isinstance(finetune, bool) else finetune
    if config is not None:  # Otherwise the audit's default backbone is used, whose features may be cached.
        import jax

        if jax.default_backend() != "cpu":
            options.setdefault("backbone", "facebook/dinov2-base")
    audit_input, audit_options = parse_audit_options(source, options)
    output_directory = Path(out).expanduser()
    path = output_directory / "model.npz"
    if path.exists() and not (output_directory / "audit.json").exists():
        raise UserError(f"--out={output_directory} has a model.npz that `fit` did not write. Choose another --out.")
    fit_model = functools.partial(_fit_model, path=path, options=audit_options, finetune=config)
    return AuditSummary(audit_dataset(audit_input, output_directory, audit_options, fit_model), output_directory)
