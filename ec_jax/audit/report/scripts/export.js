// Applies `plan`, the `CleaningPlan` of `review/cleaning.py`, and saves the same bytes as `ec-jax clean`.

const policyStorageKey = `ec_jax ${data.stores[0]} policy`;
const listOptions = ({ suspects, fill, drop }) => [suspects, ...drop, ...(fill ? ["fill"] : [])];

function readPolicy() {
  const form = new FormData(ui.policy);
  return { suspects: form.get("suspects"), fill: form.has("fill"), drop: form.getAll("drop") };
}

function loadStoredPolicy() {
  const policy = readStorage(policyStorageKey);
  if (!policy) return;
  for (const input of ui.policy.querySelectorAll("input")) input.checked = listOptions(policy).includes(input.value);
}

// Returns each row's output label (null if the row is omitted) and status, and the row sets after the review.
function computeOutcomes() {
  const options = listOptions(readPolicy());
  const rowSets = { ...plan.row_sets, suspect: [...plan.row_sets.suspect, ...getUncorrectedRows()] };
  const labels = manifest.given.map(getClassName);
  const statuses = labels.map(() => "unreviewed");
  const setOutcome = (row, label, status) => {
    labels[row] = label;
    statuses[row] = status;
  };
  for (const [option, rowSet, status] of plan.rules) {
    for (const row of options.includes(option) ? rowSets[rowSet] : []) {
      const label = status === "dropped" ? null : getSuggestedLabel(row);
      if (label !== getGivenLabel(row)) setOutcome(row, label, status);
    }
  }
  for (const row of getAllAnsweredRows()) {
    const label = getReviewedLabel(row);
    if (label === null) setOutcome(row, label, "removed");
    else if (label !== undefined) setOutcome(row, label, label === getGivenLabel(row) ? "kept" : "changed");
  }
  for (const group of options.includes("duplicates") ? manifest.duplicates : []) {
    const seenLabels = new Set(group.map(getReviewedLabel));
    for (const row of group) {
      if (isUnreviewed(row) && seenLabels.has(labels[row])) setOutcome(row, null, "dropped");
      seenLabels.add(labels[row]);
    }
  }
  return { labels, statuses, rowSets };
}

function* generateTableRows({ labels, statuses, rowSets }) {
  const sparseColumns = Object.values(plan.sparse_columns);
  const flagSets = plan.flag_columns.map((name) => new Set(rowSets[name]));
  yield plan.header;
  for (const [row, label] of labels.entries()) {
    if (label === null) continue;
    yield [
      manifest.ids[row], label, statuses[row], getGivenLabel(row),
      ...sparseColumns.map((column) => column[row] ?? ""),
      ...flagSets.map((rows) => String(rows.has(row))),
      ...plan.manifest_columns.map((field) => String(manifest[field][row])),
    ];
  }
}

function renderExport() {
  const { statuses } = computeOutcomes();
  const counts = { kept: 0, changed: 0, suggested: 0, unreviewed: 0, removed: 0, dropped: 0 };
  for (const status of statuses) counts[status]++;
  counts.written = statuses.length - counts.removed - counts.dropped;
  counts.uncorrected = getUncorrectedRows().filter((row) => statuses[row] === "unreviewed").length;
  for (const node of ui.tabExport.querySelectorAll("[data-count]")) {
    node.textContent = formatCount(counts[node.dataset.count]);
  }
  ui.uncorrectedWarning.hidden = !counts.uncorrected;
  const { suspects, fill, drop } = readPolicy();
  ui.cleanOptions.textContent = suspects === "keep" ? "" : ` --suspects ${suspects}`;
  if (fill) ui.cleanOptions.append(" --fill");
  if (drop.length) ui.cleanOptions.append(` --drop ${drop.join(" ")}`);
}

ui.policy.onchange = () => {
  writeStorage(policyStorageKey, readPolicy());
  renderExport();
};
ui.saveLabels.onclick = () => {
  loadStoredDecisions();
  renderExport();
  downloadCsv("cleaned_labels.csv", generateTableRows(computeOutcomes()));
};
