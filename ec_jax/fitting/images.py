"""The image model of `ec-jax fit`: the audit's backbone and the fitted head, saved as one network."""

import copy
import hashlib
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ec_jax.audit.run import AuditOptions, AuditResult
from ec_jax.config import compute_config_digest
from ec_jax.config_files import load_config
from ec_jax.data.dataset import Dataset, Split
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.data.task import sample_validation_mask
from ec_jax.features import image_embedding
from ec_jax.fitting.head import fit_head
from ec_jax.models import dinov2, hub
from ec_jax.robust.accuracy import AccuracyEstimate, estimate_accuracy
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import translate_write_errors
from ec_jax.storage.model_file import SavedNetwork, read_network, write_network


def _configure_backbone(config: ConfigDict, audit: AuditResult, options: AuditOptions) -> ConfigDict:
    """Returns a copy of `config` with the audit's backbone and exactly the audit's image preprocessing."""
    assert audit.dataset.images is not None
    backbone = dinov2.Dinov2Config.from_transformers_config(image_embedding.read_backbone_config(options.backbone))
    if backbone != dinov2.Dinov2Config.from_width(backbone.width):
        raise UserError(f"--backbone={options.backbone} does not have the architecture of DINOv2 small, base or large.")
    crop_spec, input_size = image_embedding.choose_crop_spec(audit.dataset.images, options.image_size, backbone.patch)
    decoded_size = crop_spec.shape[0]
    config = copy.deepcopy(config)
    config.seed = options.seed
    config.data.image_size = decoded_size
    config.model.update(name="dinov2", width=backbone.width, weights=options.backbone)
    config.model.input_size = 0 if input_size == decoded_size else input_size
    if crop_spec.min_area == 1:  # Small images are not cropped, so augmentation shifts them instead.
        config.augment.update(min_area=1.0, shift=decoded_size // 8)
    return config


def fit_linear_probe(
    audit: AuditResult, path: Path, options: AuditOptions, held_out: np.ndarray | None = None
) -> AccuracyEstimate:
    """Fits a head on the rows outside the mask `held_out`, and writes it with the frozen backbone to `path`."""
    head, accuracy = fit_head(audit, options.seed, held_out)
    config = _configure_backbone(load_config("finetune:cross_entropy"), audit, options)
    spec = dinov2.PRETRAINED_SPEC
    weights_path = hub.locate_file(options.backbone, "model.safetensors", "--backbone")
    arrays = spec.convert_weights(hub.read_safetensors(weights_path))
    arrays |= {f"head.{name}": array for name, array in head.to_dense_layer().items()}
    shape = (config.data.image_size, config.data.image_size, 3)
    preprocessing = Preprocessing(shape, spec.mean, spec.std, min_area=config.augment.min_area)
    weights = {f"params.0.{name}": array for name, array in arrays.items()}
    write_network(path, SavedNetwork(config, audit.labels.classes.tolist(), preprocessing, weights))
    return accuracy


def finetune_network(audit: AuditResult, path: Path, options: AuditOptions, config: ConfigDict) -> AccuracyEstimate:
    """Trains the whole network from a linear probe, in a work directory beside `path`, and copies it to `path`."""
    from ec_jax.training.run import run

    assert audit.dataset.images is not None
    config = _configure_backbone(config, audit, options)
    class_names = audit.labels.classes.tolist()
    labels = audit.labels.codes.astype(np.int32)
    unlabelled = labels < 0
    labels[unlabelled] = [class_names.index(name) for name in audit.label_errors.suggested[unlabelled].tolist()]
    rows = np.flatnonzero(~audit.removed)
    split = Split(audit.dataset.images, labels, audit.dataset.ids).select_rows(rows)
    # Fitting the head on the run's validation labels would bias the accuracy estimate upwards.
    held_out = np.zeros(len(labels), bool)
    held_out[rows] = sample_validation_mask(split.labels, config.data.validation_fraction, config.seed)

    # The same config, labels and images resume a run, and any change starts a new one.
    digest = hashlib.sha256(ascii((compute_config_digest(config), class_names)).encode())
    digest.update(split.labels.tobytes() + split.inputs.fingerprint.tobytes())
    workdir = path.parent / "finetune" / digest.hexdigest()[:8]
    with translate_write_errors(workdir):
        workdir.mkdir(parents=True, exist_ok=True)
    config.model.weights = str(workdir / "start.npz")
    fit_linear_probe(audit, workdir / "start.npz", options, held_out)
    summary = run(config, workdir, data=Dataset(split, {}, tuple(class_names)))
    write_network(path, read_network(str(workdir / "model.npz")))
    return estimate_accuracy(summary["validation_accuracy"], int(held_out.sum()), audit.label_errors)
