"""The manual's examples run, its links resolve, and it explains every config key and method."""

import doctest
import importlib
import inspect
import operator
import pkgutil
import re
from pathlib import Path

import pytest

import ec_jax
from ec_jax import config, fewshot, methods, selection
from tests import toy

DOCS = Path(__file__).parents[1] / "docs"
PUBLIC_NAMES = [
    *ec_jax.__all__,
    *(f"selection.{name}" for name in selection.__all__),
    *(f"fewshot.{name}" for name in fewshot.__all__),
]
EXPLANATION_COLUMNS = "Meaning", "Rule", "What it does"


def read_python_blocks(page_name):
    return re.findall(r"```python\n(.*?)```", (DOCS / page_name).read_text(), re.DOTALL)


def test_api_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with toy.share_compiled_steps():
        exec("\n".join(read_python_blocks("api.md")), {})
    assert (tmp_path / "predictions.csv").read_text().count("\n") == 4


def test_extending_page_example_method_removes_wrong_labels(toy_file, tmp_path, monkeypatch):
    (source,) = read_python_blocks("extending.md")
    (tmp_path / "steady.py").write_text(source)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    summary = toy.run_training(toy.make_config(toy_file, "steady"), tmp_path / "run")
    assert summary["kept_noise_rate"] < 0.1 < 0.8 < summary["test_accuracy"]
    assert "votes" in toy.read_examples(tmp_path / "run")[0]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    for page in *DOCS.glob("*.md"), DOCS.parent / "README.md":
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            assert not anchor or anchor in list_anchors(target), (page, anchor)


def test_docstring_examples_pass():
    modules = [importlib.import_module(module.name) for module in pkgutil.walk_packages(ec_jax.__path__, "ec_jax.")]
    results = [doctest.testmod(module) for module in modules if ">>>" in Path(module.__file__).read_text()]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_docstring_describes_every_parameter_and_has_an_example(name):
    member = operator.attrgetter(name)(ec_jax)
    docstring = inspect.getdoc(member)
    assert len(docstring) > 20
    if not inspect.isclass(member):
        assert ">>>" in docstring
        parameters = inspect.signature(member).parameters
        assert [parameter for parameter in parameters if not re.search(rf"\b{parameter}\b.*:", docstring)] == []


def extract_words(text):
    return set(re.findall(r"[a-z]{2,}", text.lower()))


def find_explained_names(markdown):
    """Returns the code spans in the first cell of every table row that explains them.

    The explanation is in a last column titled as in `EXPLANATION_COLUMNS`. It has at least three distinct words besides
    code and link targets, at least two of them not in the names, and it does not repeat an earlier row's explanation.
    """
    names = set()
    for table in re.findall(r"(?:^\|.*\n?)+", markdown, re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        if header[-1] not in EXPLANATION_COLUMNS:
            continue
        explanations = set()
        for name_cell, *_, explanation in rows:
            words = extract_words(re.sub(r"`.*?`|\]\(.*?\)", "", explanation))
            if len(words) >= 3 and len(words - extract_words(name_cell)) >= 2 and explanation not in explanations:
                names.update(re.findall("`(.*?)`", name_cell))
            explanations.add(explanation)
    return names


def test_find_explained_names_rejects_rows_without_an_explanation():
    markdown = (
        "| Key | Default | Meaning |\n|---|---|---|\n"
        "| `explained` | 1 | The number of epochs, unlike `mentioned` |\n"
        "| `repeated` | 1 | The number of epochs, unlike `mentioned` |\n"
        "| `train.batch_size` | 32 | The train batch size |\n"
        "| `linked` | 1 | See [here](early_cutting.md#on-a-small-budget) |\n"
        "| `blank` | words in another column | |\n"
        "\n| Method | Hardware |\n|---|---|\n| `measured` | Two cores of one CPU |\n"
    )
    assert find_explained_names(markdown) == {"explained"}


def test_manual_explains_every_config_key_and_method():
    method_names = methods.list_methods()
    keys = {key for method in method_names for key in config.flatten_settings(config.for_few_shot(method))}
    names = {key.removeprefix("method.") for key in (*keys, *config.RESULT_INDEPENDENT_KEYS, *method_names)} - {"name"}
    explained = find_explained_names("\n".join(page.read_text() for page in DOCS.glob("*.md")))
    assert sorted(names - explained) == []
