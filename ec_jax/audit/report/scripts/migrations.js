// Imports the browser storage of a format 1 report: by row, a verdict and a class index (-1 for removal).

function importFormat1Storage({ name, classes, rows }) {
  const { labels = {}, verdicts = {} } = readStorage(name) ?? {};
  for (const [row, [id, code]] of Object.entries(rows)) {
    const common = { ...DECISION_DEFAULTS, id, given: classes[code], label: classes[code] };
    if (row in verdicts) mergeDecision({ ...common, question: "sample", answer: verdicts[row] });
    if (!(row in labels)) continue;
    const answer = { [-1]: "remove", [code]: "keep" }[labels[row]] ?? "change";
    mergeDecision({ ...common, question: "label", answer, label: classes[labels[row]] ?? classes[code] });
  }
}
