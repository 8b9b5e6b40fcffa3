"""The result file of a section, and the Markdown table of all sections."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.gpu_sections.section import Measurement, Section
from benchmarks.timing import print_header, print_row
from ec_jax.runtime.files import read_json, write_json


@dataclasses.dataclass
class SectionResult:
    tiny: bool
    status: str = "pending"
    """`pending`, `complete`, `failed`, `timed out`, or the requirement that is missing."""
    hardware: str = ""
    measurements: list[Measurement] = dataclasses.field(default_factory=list)


def write_result(directory: Path, name: str, result: SectionResult) -> None:
    write_json(directory / f"{name}.json", dataclasses.asdict(result))


def read_result(directory: Path, name: str, *, tiny: bool) -> SectionResult:
    """Returns the saved result of the section `name`, or a pending one if none was saved with the same `tiny`."""
    path = directory / f"{name}.json"
    saved = read_json(path) if path.exists() else {}
    if saved.get("tiny") != tiny or "measurements" not in saved:
        return SectionResult(tiny)
    return SectionResult(tiny, saved["status"], saved["hardware"], [Measurement(*row) for row in saved["measurements"]])


def _format_rows(section: Section, result: SectionResult) -> Iterator[tuple[str, str, str, str]]:
    for label, value, comparison in result.measurements:
        if label:
            yield f"{section.title}: {label}", value, comparison, ""
        else:
            yield section.title, value, comparison, section.published
    if result.status == "pending" and not result.measurements:
        yield section.title, "unmeasured", "", section.published
    elif result.status != "complete":
        state = "incomplete" if result.measurements else "unmeasured"
        yield section.title, f"{state} ({result.status})", "", section.published


def print_table(sections: Mapping[str, Section], results: Mapping[str, SectionResult]) -> None:
    print_header("Benchmark", "ec_jax", "Baseline, measured on the same machine", "Published")
    for name, section in sections.items():
        for cells in _format_rows(section, results[name]):
            print_row(*cells)
    hardware = sorted({result.hardware for result in results.values() if result.measurements})
    print(f"\nHardware: {' / '.join(hardware) or 'none'}. Each accuracy is of one seed, timed with compilation.")
    if any(result.tiny for result in results.values()):
        print("With --tiny, these values come from generated data and small networks, and are not measurements.")
