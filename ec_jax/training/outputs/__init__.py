"""The files that a run stores in its work directory. `docs/outputs.md` gives the formats."""
