// The reviewer's decisions and their browser storage. `review/decisions.py` documents the rules.
// Each decision is a separate storage item, so that two browser tabs never overwrite each other's decisions.

const DECISION_DEFAULTS = { time: 0, key: "", basis: "" };
const storagePrefixes = data.stores.map((name) => `ec_jax ${name} decision `);
const validLabels = new Set([...manifest.classes, ""]);
const allDecisions = new Map();
const decisionsByRow = { label: new Map(), sample: new Map() };
const undoStack = [];
const rowIndexes = {};
let latestTime = 0;

function accessStorage(callback) {
  try { return callback(localStorage); } catch { ui.storageWarning.hidden = false; }
}

const readStorage = (name) => accessStorage((storage) => JSON.parse(storage.getItem(name)));
const writeStorage = (name, value) => accessStorage((storage) => storage.setItem(name, JSON.stringify(value)));

function lookUpRow(field, value) {
  rowIndexes[field] ??= new Map(manifest[field].map((entry, row) => [entry, row]));
  return rowIndexes[field].get(value);
}

function findRow(decision) {
  const keyRow = lookUpRow("keys", decision.key);
  const row = keyRow ?? lookUpRow("ids", decision.id);
  if (keyRow === undefined && row !== undefined && decision.key) {
    const sameContent = decision.key.split("-")[0] === manifest.keys[row].split("-")[0];
    if (decision.basis !== manifest.basis || (!sameContent && manifest.basis === "id and content")) return undefined;
  }
  const isCurrent = [decision.given, decision.label].includes(getGivenLabel(row)) && validLabels.has(decision.label);
  return decision.answer === "remove" || isCurrent ? row : undefined;
}

// Adds `decision` unless a later one exists for the same question and example.
function mergeDecision(decision, { persist = false, row = findRow(decision) } = {}) {
  const name = `${decision.question} ${decision.key || decision.id}`;
  if (allDecisions.get(name)?.time > decision.time) return;
  allDecisions.set(name, decision);
  latestTime = Math.max(latestTime, decision.time);
  const byRow = decisionsByRow[decision.question];
  if (row !== undefined && !(byRow.get(row)?.time > decision.time)) byRow.set(row, decision);
  if (persist) writeStorage(storagePrefixes[0] + name, data.decision_fields.map((field) => decision[field]));
}

function loadStoredDecisions(names = accessStorage(Object.keys) ?? []) {
  for (const name of names) {
    const values = storagePrefixes.some((prefix) => name?.startsWith(prefix)) && readStorage(name);
    if (values) mergeDecision(Object.fromEntries(data.decision_fields.map((field, i) => [field, values[i]])));
  }
}

const getAnswer = (question, row) => decisionsByRow[question].get(row)?.answer ?? "";
const getAnsweredRows = (question) => [...decisionsByRow[question].keys()].filter((row) => getAnswer(question, row));
const getAllAnsweredRows = () => new Set([...getAnsweredRows("label"), ...getAnsweredRows("sample")]);

// Returns the label that the reviewer confirmed or chose, null for a removed row, or undefined.
function getReviewedLabel(row) {
  const answer = getAnswer("label", row);
  if (answer) return answer === "remove" ? null : decisionsByRow.label.get(row).label;
  return getAnswer("sample", row) === "right" ? decisionsByRow.sample.get(row).label : undefined;
}

const isUnreviewed = (row) => getReviewedLabel(row) === undefined;
const isUncorrected = (row) => getAnswer("sample", row) === "wrong" && isUnreviewed(row);
const getUncorrectedRows = () => getAnsweredRows("sample").filter(isUncorrected);

// An edit is { question, row, answer, label }, where `label` defaults to the given label.
function makeLabelEdit(row, label) {
  return { question: "label", row, answer: label === getGivenLabel(row) ? "keep" : "change", label };
}

const makeRemoveEdit = (row) => ({ question: "label", row, answer: "remove" });

function recordEdits(edits) {
  const time = Math.max(Date.now(), latestTime + 1);  // A loaded review may have timestamps in the future.
  for (const { question, row, answer, label = getGivenLabel(row) } of edits) {
    const example = { id: manifest.ids[row], given: getGivenLabel(row), key: manifest.keys[row] };
    mergeDecision({ ...example, question, answer, label, time, basis: manifest.basis }, { persist: true, row });
  }
  dispatchEvent(new Event("decisionschange"));
}

function makeInverseEdit({ question, row }) {
  return { question, row, answer: getAnswer(question, row), label: decisionsByRow[question].get(row)?.label };
}

// Records `edits` as one undo step. It is idempotent, so a double click is harmless.
function applyEdits(edits) {
  const changes = edits.filter((edit) => {
    const { answer, label } = makeInverseEdit(edit);
    return edit.answer !== answer || (answer === "change" && edit.label !== label);
  });
  if (!changes.length) return;
  undoStack.push(changes.map(makeInverseEdit));
  recordEdits(changes);
}
