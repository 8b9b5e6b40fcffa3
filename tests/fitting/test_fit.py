"""`fit` on tables, texts and images, and prediction with the fitted model."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import save_file

import ec_jax
from ec_jax import cli
from ec_jax.models import dinov2
from ec_jax.storage import model_file
from tests import audits, photos, toy


def make_sales_table(size, seed):
    """Returns a table and its true labels, which depend on a category, a formatted price and a formatted date."""
    rng = np.random.default_rng(seed)
    colour = rng.choice(["red", "blue", None], size)
    price = rng.uniform(0, 2000, size)
    day = rng.integers(0, 360, size)
    true_labels = np.where(
        colour == "red", "=sale", np.where(price > 1000, "dear", np.where(day > 180, "late", "early"))
    )
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y")
    columns = {"id": [f"r{i:03}" for i in range(size)], "colour": colour, "price": [f"${p:,.2f}" for p in price]}
    return pd.DataFrame(columns | {"sold": dates}), true_labels


@pytest.fixture(scope="module", name="table_model")
def fit_table_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    frame, true_labels = make_sales_table(600, 0)
    given_labels = np.where(np.arange(600) % 8 == 0, np.roll(true_labels, 1), true_labels)
    frame.assign(label=np.where(np.arange(600) % 50 == 1, "", given_labels)).to_csv(
        directory / "train.csv", index=False
    )
    return directory / "model", ec_jax.fit(directory / "train.csv", directory / "model")


def test_fit_on_a_table_classifies_new_rows_with_the_reported_accuracy(table_model, tmp_path):
    model, summary = table_model
    frame, true_labels = make_sales_table(300, 1)
    frame[frame.columns[::-1]].to_csv(tmp_path / "new.csv", sep=";", index=False)
    options = "--top-k=2", "--probabilities", f"--embeddings={tmp_path}/e.npy", f"--out={tmp_path}/p.csv"
    assert cli.main(["predict", str(model), str(tmp_path / "new.csv"), *options]) == 0
    from_csv = pd.read_csv(tmp_path / "p.csv")
    from_api = ec_jax.predict(model, frame, probabilities=True)
    assert from_csv["id"].tolist() == from_api.ids == frame["id"].tolist()
    accuracy = np.mean(from_api.labels == true_labels)
    reported_accuracy = summary["model"]["accuracy"]
    assert accuracy > 0.93
    assert reported_accuracy["low"] - 0.02 < accuracy <= reported_accuracy["high"]
    np.testing.assert_allclose(from_csv.filter(like="p_"), from_api.probabilities, atol=1e-4)
    np.testing.assert_allclose(from_csv["confidence_2"], np.sort(from_api.probabilities)[:, -2], atol=1e-4)
    assert "'=sale" in from_csv["predicted_label"].tolist()
    assert len(np.load(tmp_path / "e.npy")) == 300
    assert "Its accuracy on true labels" in (model / "report.html").read_text()


def test_predict_encodes_a_row_independently_of_other_rows(table_model, tmp_path):
    frame = make_sales_table(100, 2)[0]
    frame.loc[0, ["colour", "price", "sold"]] = None, "$999.00", "02/11/2024"  # In isolation, the date is ambiguous.
    frame[:1].to_csv(tmp_path / "one.csv", index=False)
    single, batched = (ec_jax.predict(table_model[0], rows, embeddings=True) for rows in (tmp_path / "one.csv", frame))
    np.testing.assert_array_equal(single.embeddings[0], batched.embeddings[0])


def test_fit_and_predict_reject_invalid_inputs(table_model, tmp_path):
    model = table_model[0]
    frame = make_sales_table(5, 0)[0]
    for rows, message in (
        (frame.drop(columns="sold"), "lacks columns.*sold"),
        (frame.assign(price="ask"), "not a number"),
    ):
        with pytest.raises(ValueError, match=message):
            ec_jax.predict(model, rows)
    with pytest.raises(ValueError, match="is not a network"):
        model_file.read_network(str(model / "model.npz"))
    with pytest.raises(ValueError, match="Did you mean 'label_column'"):
        ec_jax.run_audit(model.parent / "train.csv", tmp_path, labelcolumn="x")
    (tmp_path / "model.npz").write_text("mine")
    with pytest.raises(ValueError, match="`fit` did not write"):
        ec_jax.fit(model.parent / "train.csv", tmp_path)


def test_fit_on_texts_classifies_lists_and_files(tmp_path):
    rng = np.random.default_rng(0)
    model = str(audits.save_bert_model(tmp_path / "bert"))
    topics = {"cat": "cat purr", "dog": "dog bark", "eel": "eel swim"}
    names = rng.choice(list(topics), 240)
    texts = [f"{topics[name]} {' '.join(rng.choice(audits.WORDS[-4:], 4))} {topics[name]}" for name in names]
    pd.DataFrame({"text": texts, "label": names}).to_csv(tmp_path / "texts.csv", index=False)
    ec_jax.fit(tmp_path / "texts.csv", tmp_path / "model", text_model=model)
    (tmp_path / "new.txt").write_text("\n".join(texts[:20]))
    (tmp_path / "new.csv").write_text("\n".join(["Text", *texts[:20]]))
    for source in texts[:20], tmp_path / "new.txt", tmp_path / "new.csv":
        predictions = ec_jax.predict(tmp_path / "model", source, embeddings=True)
        assert predictions.labels == names[:20].tolist()
    np.testing.assert_allclose(predictions.embeddings, ec_jax.embed(texts[:20], model=model), atol=1e-6)


@pytest.fixture(scope="module", name="backbone_directory")
def save_backbone(tmp_path_factory):
    """Saves a DINOv2 with the standard proportions, width 12 and two blocks, and yields its directory."""
    directory = tmp_path_factory.mktemp("dino")
    rng = np.random.default_rng(0)
    shapes = {"position_embeddings": (1, 1370, 12), "projection.weight": (12, 3, 14, 14), "fc1.weight": (48, 12)}
    shapes |= {"fc1.bias": (48,), "fc2.weight": (12, 48)}
    weights = audits.make_dino_weights()
    for name in weights:
        for shape in (shape for suffix, shape in shapes.items() if name.endswith(suffix)):
            weights[name] = np.float32(rng.normal(0, 0.1, shape))
    save_file(weights, directory / "model.safetensors")
    (directory / "config.json").write_text(
        json.dumps(audits.DINO | {"patch_size": 14, "mlp_ratio": 4, "num_attention_heads": 1})
    )
    from_width = dinov2.Dinov2Config.from_width
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dinov2.Dinov2Config, "from_width", lambda width: from_width(width)._replace(depth=2))
        yield str(directory)


@pytest.fixture(scope="module", name="image_directory")
def write_images(tmp_path_factory):
    return audits.make_image_dataset(tmp_path_factory.mktemp("pictures") / "all")


@pytest.mark.parametrize("image_size", [14, 42])
def test_fit_on_images_reproduces_the_audit_embeddings(image_directory, backbone_directory, image_size, tmp_path):
    """At image_size=14 the images are cropped, and at 42 they are upscaled without cropping."""
    options = "--backbone", backbone_directory, "--image-size", str(image_size), "--out", str(tmp_path)
    assert cli.main(["fit", str(image_directory), *options]) == 0
    model = ec_jax.Classifier.load(tmp_path)
    predictions = model.predict(image_directory, embeddings=True)
    assert predictions.labels == [name.partition("/")[2].partition("_")[0] for name in predictions.ids]
    unit_embeddings = predictions.embeddings / np.linalg.norm(predictions.embeddings, axis=1, keepdims=True)
    np.testing.assert_allclose(
        unit_embeddings, ec_jax.embed(image_directory, model=backbone_directory, image_size=image_size), atol=1e-4
    )
    (image_directory.parent / "test.csv").write_text("id,path\nlast,all/red/red_03.jpg\n")
    predictions = model.predict(image_directory.parent / "test.csv")
    assert (predictions.ids, predictions.labels) == (["last"], ["red"])
    (image_directory.parent / "test.csv").write_text("image\nall/red/red_03.jpg\n")
    assert model.predict(image_directory.parent / "test.csv").labels == ["red"]


def test_embed_treats_arrays_and_pillow_images_like_files(backbone_directory, tmp_path):
    images = [photos.make_image(seed=seed) for seed in range(3)]
    files = [
        photos.write_image(tmp_path / f"{i}.png", photos.encode_image(image, "PNG")) for i, image in enumerate(images)
    ]
    expected = ec_jax.embed(files, model=backbone_directory, image_size=14)
    for values in np.stack(images), list(map(Image.open, files)):
        np.testing.assert_allclose(ec_jax.embed(values, model=backbone_directory, image_size=14), expected, atol=1e-6)


def test_finetune_starts_from_the_fitted_head_and_updates_the_backbone(image_directory, backbone_directory, tmp_path):
    settings = "--config.train.epochs=2", "--config.train.batch_size=16", "--config.augment.strong_fraction=0"
    command = [
        "fit",
        str(image_directory),
        f"--backbone={backbone_directory}",
        "--image-size=14",
        f"--out={tmp_path}",
        *settings,
    ]
    with toy.share_compiled_steps():
        assert cli.main([*command, "--finetune"]) == 0
    (workdir,) = (tmp_path / "finetune").iterdir()
    initial_weights, final_weights = (
        model_file.read_network(str(path)).weights for path in (workdir / "start.npz", tmp_path / "model.npz")
    )
    for name in "params.0.head.kernel", "params.0.blocks.0.fc1.kernel":
        assert 0 < np.abs(final_weights[name] - initial_weights[name]).max() < 1e-3
    assert ec_jax.predict(tmp_path, image_directory / "red/blue_00.jpg").labels == ["blue"]
