"""Prediction with a stored model of any kind."""

from typing import Any

from ec_jax.inference.predictions import Predictions
from ec_jax.runtime.files import PathLike
from ec_jax.storage import archive


def predict(
    workdir: PathLike, images: Any, *, top_k: int = 1, probabilities: bool = False, embeddings: bool = False
) -> Predictions:
    """Classifies new examples with the model of a finished run, or of `ec-jax fit`.

    Args:
        workdir: the run's directory or URL, or a copy of its `model.npz`.
        images: examples of the kind that the model was trained on. Images are a directory, files, a table of them or
            an array. Rows are a table file or a pandas DataFrame. Texts are such a table, a list, or a `.txt` file with
            one per line. Feature vectors are an array or a `.npy` file.
        top_k: the number of most probable classes to return.
        probabilities: whether to return the probabilities of all classes.
        embeddings: whether to return the inputs of the model's last layer.

    Example:
        >>> import ec_jax
        >>> ec_jax.predict("runs/mine", "new_photos", top_k=3).to_csv("predictions.csv")  # doctest: +SKIP
    """
    metadata, arrays = archive.read_archive(archive.resolve_model_path(workdir))
    options: dict[str, Any] = {"top_k": top_k, "probabilities": probabilities, "embeddings": embeddings}
    # The imports are lazy because a head needs no jax, unless it embeds text.
    if metadata.get("kind") == archive.HEAD_KIND:
        from ec_jax.inference.head_classifier import HeadClassifier

        return HeadClassifier.from_archive(metadata, arrays).predict(images, **options)
    from ec_jax.inference.classifier import Classifier
    from ec_jax.storage.model_file import parse_network

    return Classifier(parse_network(metadata, arrays)).predict(images, **options)
