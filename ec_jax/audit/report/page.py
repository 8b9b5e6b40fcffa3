"""Writes an audit's `report.html`. It embeds every example's id and label, and the content of those that it shows."""

import base64
import shlex
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ec_jax.audit.findings import Findings
from ec_jax.audit.review.cleaning import create_cleaning_plan, escape_formula
from ec_jax.audit.review.decisions import ANSWERS, Decision
from ec_jax.audit.review.directory import StoredAudit
from ec_jax.audit.review.manifest import MANIFEST_FILE, Manifest, compress_json
from ec_jax.data import labels
from ec_jax.detection.result import LabelErrors
from ec_jax.runtime import pages
from ec_jax.runtime.files import FORMAT_VERSION

if TYPE_CHECKING:
    from ec_jax.data.images.collection import EncodedImages


class _CardSize(NamedTuple):
    image_side: int
    text_length: int


_LARGE_CARD = _CardSize(448, 4000)
_SMALL_CARD = _CardSize(192, 400)
_MAX_LARGE_SUSPECTS = 400
_MAX_LARGE_SAMPLES = 200
_MAX_IMAGE_SUSPECTS = 2000
_MAX_TABLE_SUSPECTS = 20_000
_MAX_PER_PROBLEM = 300
_MAX_PER_GROUP = 6
_MAX_MATRIX_CLASSES = 20
_MAX_TYPICAL_CLASSES = 250
_NUM_TYPICAL_EXAMPLES = 4
_MAX_CELL_LENGTH = 200


def _limit_suspects(suspects: np.ndarray, given: np.ndarray, limit: int) -> np.ndarray:
    """Selects at most `limit` of `suspects`, which are rows sorted by descending score, and preserves their order.

    Half of `limit` is divided equally among the classes, and the remainder goes to the highest scores overall.
    """
    by_class = np.argsort(given[suspects], kind="stable")
    sorted_codes = given[suspects][by_class]
    ranks = np.empty(len(suspects), int)
    ranks[by_class] = np.arange(len(suspects)) - np.searchsorted(sorted_codes, sorted_codes)
    class_quota = max(1, limit // 2 // max(1, int((ranks == 0).sum())))
    return suspects[np.sort(np.argsort(ranks >= class_quota, kind="stable")[:limit])]


def _select_tab_rows(audit: StoredAudit, findings: Findings, given: np.ndarray, limit: int) -> dict[str, list[int]]:
    """Returns the rows of each list of cards. `borderline` holds the unflagged rows with the highest scores."""
    manifest = audit.manifest
    order = findings.rows_by_score
    flagged = findings.label_errors.flagged
    suspects = _limit_suspects(order[flagged[order]], given, limit).tolist()
    unflagged = ~flagged & (given >= 0)
    unflagged[list(findings.review.get_answers("label"))] = False
    num_borderline = limit // 4 if len(suspects) == len(manifest.flagged) else 0
    sample_ids = {name for name, _ in audit.record["sample"]}
    sample_rows = {name: row for row, name in enumerate(manifest.ids) if name in sample_ids}
    return {
        "suspects": suspects,
        "borderline": order[unflagged[order]][:num_borderline].tolist(),
        "sample": [sample_rows[name] for name, _ in audit.record["sample"]],
        "leaks": [row for row, _ in manifest.leaks[:_MAX_PER_PROBLEM]],
        "blanks": list(manifest.blanks[:_MAX_PER_PROBLEM]),
        "outliers": [row for row in manifest.outliers if not findings.problems.blank[row]][:_MAX_PER_PROBLEM],
    }


def _select_typical_rows(findings: Findings, given: np.ndarray, classes: np.ndarray) -> dict[int, list[int]]:
    """Maps each of `classes` to the rows without any problem that are nearest to its centroid."""
    problems = findings.problems
    eligible = ~findings.label_errors.flagged & ~problems.outlier & ~problems.conflict & np.isin(given, classes)
    eligible[list(findings.review.get_answers("label"))] = False
    eligible[[row for group in problems.duplicates for row in group[1:]]] = False
    rows = np.flatnonzero(eligible)
    rows = rows[np.lexsort((problems.centroid_distance[rows], given[rows]))]
    parts = np.split(rows, np.flatnonzero(np.diff(given[rows])) + 1)
    return {int(given[part[0]]): part[:_NUM_TYPICAL_EXAMPLES].tolist() for part in parts if len(part)}


def _encode_images(images: "EncodedImages", rows: list[int], max_side: int) -> list[str]:
    from ec_jax.data.images import decoding, loader

    def encode_image(row: int) -> str:
        size = images.metadata.sizes[images.indices[row]]
        height, width = np.maximum(1, np.round(size * min(1, max_side / size.max()))).astype(int).tolist()
        pixels = decoding.decode_image(images.read_bytes(row), decoding.CropSpec((height, width, 3)))
        return pages.encode_data_url(pixels, max_side)

    return list(loader.map_in_threads(encode_image, rows, workers=images.workers)) if rows else []


def _encode_leak_images(findings: Findings, rows: list[int]) -> dict[int, str]:
    """Maps each of `rows` to the image of its duplicate in another split."""
    urls: dict[int, str] = {}
    offset = 0
    for split in findings.other_splits:
        indices = {row: findings.problems.leaks[row] - offset for row in rows}
        indices = {row: index for row, index in indices.items() if 0 <= index < len(split.names)}
        if split.images is not None:
            images = _encode_images(split.images, list(indices.values()), _SMALL_CARD.image_side)
            urls.update(zip(indices, images, strict=True))
        offset += len(split.names)
    return urls


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[:max_length] + "…"


def _format_cell(value: object) -> str:
    if isinstance(value, float) and not value.is_integer():
        return f"{value:.7g}"
    return _truncate_text(labels.normalise_label(value), _MAX_CELL_LENGTH)


def _build_cards(findings: Findings, rows: list[int], size: _CardSize) -> dict[int, dict[str, Any]]:
    dataset = findings.dataset
    fields = {"score": findings.label_errors.score[rows].astype(float).round(3).tolist()}
    fields["alternative"] = findings.problems.alternative_class[rows].tolist()
    if dataset.images is not None:
        fields["image"] = _encode_images(dataset.images, rows, size.image_side)
    if dataset.captions is not None:
        fields["text"] = [_truncate_text(text, size.text_length) for text in dataset.captions[rows].tolist()]
    if dataset.cells is not None and dataset.cells.shape[1]:
        table = dataset.cells.iloc[rows].astype(object).to_numpy(object, na_value="").tolist()
        fields["values"] = [list(map(_format_cell, cells)) for cells in table]
    return {row: dict(zip(fields, values, strict=True)) for row, *values in zip(rows, *fields.values(), strict=True)}


def _rank_classes_by_flags(manifest: Manifest, given: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """Sorts the classes by the number of flagged rows whose given or suggested label they are, descending."""
    codes = np.concatenate([given[flagged], np.array(manifest.suggested)[flagged]])
    return np.argsort(-np.bincount(codes[codes >= 0], minlength=len(manifest.classes)), kind="stable")


def _build_confusions(errors: LabelErrors, class_names: list[str], matrix_classes: list[int]) -> dict[str, Any]:
    index = {name: code for code, name in enumerate(class_names)}
    counts = {(index[pair.given], index.get(pair.suggested, -1)): pair.size for pair in errors.confusions}
    matrix = [[counts.get((given, suggested), 0) for suggested in matrix_classes] for given in matrix_classes]
    return {
        "classes": [entry._asdict() | {"index": index[entry.label]} for entry in errors.classes],
        "matrix": {"classes": matrix_classes, "counts": matrix},
        "pairs": [[*pair, size] for pair, size in list(counts.items())[:8] if pair[1] >= 0],
    }


def _build_page_data(audit: StoredAudit, findings: Findings) -> dict[str, Any]:
    """Returns the `data` object of the page's scripts."""
    manifest = audit.manifest
    given = np.array(manifest.given)
    limit = _MAX_TABLE_SUSPECTS if findings.dataset.images is None else _MAX_IMAGE_SUSPECTS
    tabs = _select_tab_rows(audit, findings, given, limit)
    groups = [group[:_MAX_PER_GROUP] for group in manifest.duplicates[:_MAX_PER_PROBLEM]]
    ranked_classes = _rank_classes_by_flags(manifest, given, findings.label_errors.flagged)
    matrix_classes = sorted(ranked_classes[:_MAX_MATRIX_CLASSES].tolist())
    typical = _select_typical_rows(findings, given, ranked_classes[:_MAX_TYPICAL_CLASSES])
    recently_reviewed = list(findings.review.get_answers("label"))[-limit // 4 :]
    large = {*(tabs["suspects"] + tabs["borderline"])[:_MAX_LARGE_SUSPECTS], *tabs["sample"][:_MAX_LARGE_SAMPLES]}
    small = set(recently_reviewed).union(*tabs.values(), *groups, *typical.values()) - large
    cards = _build_cards(findings, sorted(large), _LARGE_CARD) | _build_cards(findings, sorted(small), _SMALL_CARD)
    return {
        "format_version": FORMAT_VERSION,
        "answers": ANSWERS,
        "decision_fields": Decision._fields,
        "stores": audit.record["stores"],
        "format_1_page": audit.record.get("first_format_page"),
        "decisions": [decision._asdict() for decision in findings.review.decisions],
        "columns": [] if findings.dataset.cells is None else list(map(str, findings.dataset.cells)),
        "cards": cards,
        "leak_images": _encode_leak_images(findings, tabs["leaks"]),
        "groups": groups,
        "typical": typical,
        **tabs,
        **_build_confusions(findings.label_errors, manifest.classes, matrix_classes),
    }


def write_report(audit: StoredAudit, findings: Findings, summary: dict[str, Any]) -> None:
    """Writes `report.html` to `audit.directory`, which must already contain the manifest."""
    directory, _, manifest = audit
    texts = (*manifest.ids, *manifest.classes, *(manifest.paths or ()), *(name for _, name in manifest.leaks))
    formulas = [text for text in texts if not text[:1].isalnum() and escape_formula(text) != text]
    compressed = {
        "manifest": (directory / MANIFEST_FILE).read_bytes(),
        "plan": compress_json(create_cleaning_plan(manifest)._asdict() | {"formulas": formulas}),
    }
    pages.write_page(
        directory / "report.html",
        "audit/report/page.html",
        summary=summary,
        data=_build_page_data(audit, findings),
        compressed={name: base64.b64encode(content).decode() for name, content in compressed.items()},
        directory=shlex.quote(str(directory.absolute())),
        manifest=manifest,
        has_other_splits=bool(findings.other_splits),
    )
