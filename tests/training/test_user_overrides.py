"""Runs with a custom optimiser, model or feature vectors, and with pretrained weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from safetensors.numpy import save_file

import ec_jax
from ec_jax import cli, methods, models
from ec_jax.data.batch import Batch
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.models import custom, dinov2
from ec_jax.recipes.optimizer import StepCounter
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.trees import flatten_tree
from ec_jax.training.build import UserOverrides, build_stages
from tests import audits, toy

FEATURES, LABELS, IS_CORRECT = toy.make_clusters(203, 4, noise=0.2)
VECTORS = {"features": 100 + FEATURES * np.geomspace(0.01, 100, 16), "labels": LABELS}


def make_linear_model():
    def init(key, inputs):
        return jnp.zeros((inputs.shape[1], 4)), {"steps": jnp.zeros((), int)}

    def apply(params, state, inputs, *, train, key):
        return inputs @ params, {"steps": state["steps"] + train}

    return ec_jax.Model(init, apply)


class StepCountingModule(nn.Module):
    """Has a custom variable collection as well as batch statistics."""

    @nn.compact
    def __call__(self, x, deterministic):
        self.variable("counts", "steps", lambda: jnp.zeros((), int))
        if not deterministic:
            self.put_variable("counts", "steps", self.get_variable("counts", "steps") + 1)
        return nn.Dense(4)(nn.Dropout(0.1, deterministic=deterministic)(nn.BatchNorm(deterministic, momentum=0.5)(x)))


def make_nnx_class():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Network(nnx.Module):
        def __init__(self, rngs):
            self.norm = nnx.BatchNorm(16, momentum=0.5, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)
            self.layers = nnx.List([nnx.Linear(16, 8, rngs=rngs), nnx.Linear(8, 4, rngs=rngs)])
            self.steps = nnx.Variable(jnp.zeros((), int))

        def __call__(self, x, train):
            self.steps[...] += train
            features = self.layers[0](self.dropout(self.norm(x)))
            return self.layers[1](features), features

    return Network, nnx


def make_nnx_instance():
    network, nnx = make_nnx_class()
    return network(nnx.Rngs(0))


def make_vector_config(method="cross_entropy", **changes):
    return toy.make_config("", method, **{"noise__kind": "none", "train__deliver": "last"} | changes)


@pytest.mark.parametrize("make_model", [make_linear_model, StepCountingModule, make_nnx_instance])
def test_custom_model_trains_on_vectors_keeps_its_state_and_predicts(make_model, tmp_path):
    toy.run_training(make_vector_config(), tmp_path, data=VECTORS, model=make_model())
    (steps,) = (array for name, array in toy.restore_run_state(tmp_path).model.items() if name.endswith("steps"))
    assert steps == 5 * 12
    predicted = ec_jax.Classifier.load(tmp_path, model=make_model()).predict(VECTORS["features"]).labels
    assert np.mean((np.int32(predicted) == LABELS) == IS_CORRECT) > 0.95


def test_nnx_constructor_reinitialises_weights_and_dropout_follows_the_key():
    model = custom.adapt_model(make_nnx_class()[0], 4)
    x = FEATURES[:8]
    first, second = map(jax.jit(lambda seed: model.init(jax.random.key(seed), x)), (0, 1))
    assert not np.allclose(*(value[0]["model"]["layers"][0]["kernel"] for value in (first, second)))
    logits = jax.jit(lambda seed: model.apply(*first, x, train=True, key=jax.random.key(seed))[0].logits)
    np.testing.assert_array_equal(logits(0), logits(0))
    assert not np.allclose(logits(0), logits(1))


@pytest.mark.parametrize("method", methods.list_methods())
def test_every_method_accepts_vectors_and_a_custom_model(method):
    pretrain = {"method__pretrain__epochs": 1} if method == "spr" else {}
    preprocessing = Preprocessing((16,), (0.0,), (1.0,), strong_fraction=0.5)
    stages = build_stages(
        make_vector_config(method, **pretrain),
        preprocessing,
        4,
        0.2,
        "cpu",
        UserOverrides(make_linear_model(), optax.adam),
    )
    rows = jnp.arange(8)
    key = jax.random.key(0)
    for stage in {stage.recipe: stage for stage in stages}.values():

        def run_step(stage=stage):
            advice = stage.selector.advise(stage.selector.init(8), toy.make_selector_context(rows % 4))
            before = stage.recipe.init(key)
            batch = Batch(FEATURES[:8], rows % 4, rows, rows < 8, advice)
            return before, stage.recipe.step(before, batch, StepCounter(*rows[1:4]), key)[0]

        before, after = jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), jax.eval_shape(run_step))
        assert before == after


@pytest.mark.usefixtures("default_allocator")
def test_cli_trains_and_predicts_on_vectors(tmp_path, capsys):
    np.savez(tmp_path / "a.npz", x=VECTORS["features"], y=LABELS)
    np.save(tmp_path / "new.npy", VECTORS["features"][:8])
    np.save(tmp_path / "narrow.npy", FEATURES[:, :3])
    data = f"--config.data.path={tmp_path}/a.npz", f"--workdir={tmp_path}/run"
    assert cli.main(["train", "--config=npz", *data]) == 1
    assert "configs/features.py" in capsys.readouterr().err
    assert cli.main(["train", "--config=features", "--config.train.epochs=8", "--config.model.width=8", *data]) == 0
    assert cli.main(["predict", f"{tmp_path}/run", f"{tmp_path}/narrow.npy", f"--out={tmp_path}/examples.csv"]) == 1
    assert "has 3 features, and the model takes 16" in capsys.readouterr().err
    assert cli.main(["predict", f"{tmp_path}/run", f"{tmp_path}/new.npy", f"--out={tmp_path}/examples.csv"]) == 0
    predicted = np.int32([row["predicted_label"] for row in toy.read_examples(tmp_path)])
    np.testing.assert_array_equal(predicted == LABELS[:8], IS_CORRECT[:8])


def test_custom_optimizer_and_schedule_train_and_resume(tmp_path, monkeypatch):
    schedule = optax.linear_schedule(0.05, 0.0, 60)
    config = make_vector_config(checkpoint__seconds=0)
    common = {"data": VECTORS, "model": make_linear_model()}
    toy.run_training(config, tmp_path / "uninterrupted", optimizer=optax.adam(schedule), **common)
    overrides = {"optimizer": optax.adam, "schedule": schedule}
    toy.stop_after_saves(2, config, tmp_path / "resumed", monkeypatch, **overrides, **common)
    with pytest.raises(UserError, match="own schedule"):
        ec_jax.resume(tmp_path / "resumed", optimizer=optax.adam, quiet=True, **common)
    with pytest.raises(UserError, match="does not fit this model and optimiser"):
        toy.run_training(config, tmp_path / "resumed", **overrides | {"optimizer": optax.sgd}, **common)
    toy.run_training(config, tmp_path / "resumed", **overrides, **common)
    expected, actual = (
        toy.restore_run_state(tmp_path / name).model["params.0.model"] for name in ("uninterrupted", "resumed")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert np.abs(expected).max() > 0.2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": StepCountingModule}, "must be an instance"),
        ({"model": "resnet"}, "must be an instance"),
        ({"optimizer": "adam"}, "must be an Optax transformation"),
        ({"schedule": 0.1}, "must be a function"),
        ({"optimizer": optax.adam(0.1), "schedule": optax.constant_schedule(0.1)}, "no effect"),
    ],
)
def test_run_rejects_invalid_override_before_writing(overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        toy.run_training(
            make_vector_config(), tmp_path / "run", **{"data": VECTORS, "model": make_linear_model()} | overrides
        )
    assert not any(tmp_path.iterdir())


def convert_to_timm_names(weights):
    for name, array in weights.items():
        layer, field = name.replace(".norm.", ".").rsplit(".", 1)
        field = {"kernel": "weight", "scale": "weight", "bias": "bias"}.get(field, f"running_{field}")
        block, _, part = layer.partition(".")
        kind = "conv" if array.ndim == 4 else "bn"
        if block == "stem":
            layer = f"{kind}1"
        else:
            part = f"downsample.{int(kind == 'bn')}" if part == "shortcut" else kind + part[-1]
            layer = f"layer{block[5]}.{int(block[7]) - 1}.{part}"
        yield f"{layer}.{field}", np.ascontiguousarray(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array)


def test_run_starts_from_pretrained_resnet_weights(tmp_path, monkeypatch):
    monkeypatch.setitem(models.RESNET_LAYOUTS, "resnet18", ((1, 1), False))
    model = models.build_model("resnet18", 4, models.ComputeOptions(), width=2)
    rng = np.random.default_rng(0)
    params, state = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 8, 8, 3)))
    shapes = {name: value for name, value in (flatten_tree(params) | flatten_tree(state)).items() if "head" not in name}
    weights = {name: np.float32(rng.uniform(0.5, 1, value.shape)) for name, value in shapes.items()}
    save_file(dict(convert_to_timm_names(weights)), tmp_path / "model.safetensors")
    settings = {"model__name": "resnet18", "model__width": 2, "model__weights": tmp_path, "train__epochs": 1}
    images, labels = toy.make_images(40)
    data = {"images": np.stack([images] * 3, -1), "labels": labels}
    toy.run_training(make_vector_config(**settings), tmp_path / "run", data=data, optimizer=optax.sgd(1e-6))
    trained = toy.restore_run_state(tmp_path / "run").model
    for name in flatten_tree(params).keys() & weights.keys():
        np.testing.assert_allclose(trained[f"params.0.{name}"], weights[name], atol=1e-3)
    assert ec_jax.Classifier.load(tmp_path / "run").preprocessing.mean == (123.675, 116.28, 103.53)


def test_run_fine_tunes_pretrained_dinov2(tmp_path, monkeypatch):
    monkeypatch.setattr(
        dinov2.Dinov2Config, "from_width", lambda _: dinov2.Dinov2Config.from_transformers_config(audits.DINO)
    )
    monkeypatch.setattr(dinov2, "_POSITION_GRID_SIZE", 3)
    audits.save_dino_model(tmp_path / "dino")
    images, labels = toy.make_images()
    data = {"images": np.stack([images] * 3, -1), "labels": labels}
    settings = {"model__name": "dinov2", "model__weights": tmp_path / "dino", "train__optimizer": "adamw"}
    summary = toy.run_training(make_vector_config(train__learning_rate=0.01, **settings), tmp_path / "run", data=data)
    assert summary["validation_accuracy"] > 0.9
    trained = toy.restore_run_state(tmp_path / "run").model["params.0.blocks.0.fc1.kernel"]
    published = audits.make_dino_weights()["encoder.layer.0.mlp.fc1.weight"].T
    assert 0.9 < np.corrcoef(trained.ravel(), published.ravel())[0, 1] < 1
