import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import ec_jax
from ec_jax import cli
from tests import photos, toy


def test_classifier_reproduces_the_predictions_of_its_run(finished, tmp_path):
    images = toy.make_images()[0]
    rows = toy.read_examples(finished)
    classifier = ec_jax.Classifier.load(shutil.copy(finished / "model.npz", tmp_path / "copy.npz"))
    ids = [int(row["id"]) for row in rows]
    result = classifier.predict(images[ids])
    assert result.labels == [row["predicted_label"] for row in rows]
    np.testing.assert_allclose(result.confidence, [float(row["confidence"]) for row in rows], atol=2e-4)

    paths = [tmp_path / f"{i}.png" for i in range(5)]
    for path, image in zip(paths, images[ids], strict=False):
        Image.fromarray(image).resize((40, 40), Image.NEAREST).convert("RGB").save(path)
    assert classifier.predict(paths).labels == classifier.predict(tmp_path).labels == result.labels[:5]
    assert classifier.predict(images[ids[:5]] / 255).labels == result.labels[:5]
    with pytest.raises(ValueError, match="4 channels"):
        classifier.predict(np.zeros((1, 8, 8, 4)))


def test_predict_command_classifies_a_directory_and_reports_errors(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ec_jax.runtime.process.reuse_freed_memory", lambda: None)
    source = photos.make_train_and_val(tmp_path / "data")
    run = tmp_path / "run"
    out = tmp_path / "out.csv"
    photos.write_image(source / "train/red/broken.jpg", b"")
    settings = toy.make_overrides(
        source, "cross_entropy", data__image_size=8, noise__kind="none", train__base_batch_size=16
    )
    assert cli.main(["train", "--config=image_folder:cross_entropy", f"--workdir={run}", *settings]) == 0
    assert "broken.jpg,empty" in (run / "unreadable.csv").read_text()
    assert json.loads((run / "summary.json").read_text())["num_unreadable"] == 1

    new = photos.make_class_directories(tmp_path / "new", images_per_class=2, size=(300, 200), seed=2)
    photos.write_image(new / "=truncated.jpg", b"\xff\xd8")
    assert cli.main(["predict", str(run), str(new), "--out", str(out)]) == 0
    unreadable, *rows = csv.DictReader(out.read_text().splitlines())
    assert (unreadable["id"], unreadable["predicted_label"]) == ("'=truncated.jpg", "")
    assert unreadable["problem"]
    assert [row["predicted_label"] for row in rows] == ["blue", "blue", "green", "green", "red", "red"]

    capsys.readouterr()
    for arguments, message in [([new, new], "finished run"), ([run, tmp_path / "none"], "No such file")]:
        assert cli.main(["predict", *map(str, arguments), "--out", str(out)]) == 1
        assert message in capsys.readouterr().err
    (run / "model.npz").write_bytes(b"PK\3\4")
    assert cli.main(["predict", str(run), str(new), "--out", str(out)]) == 1
    assert "is damaged" in capsys.readouterr().err


def test_predict_rejects_top_k_below_one(finished):
    with pytest.raises(ec_jax.UserError, match="top_k must be >= 1, got 0"):
        ec_jax.predict(finished, toy.make_images()[0][:1], top_k=0)
