// Downloads of tables and reviews, and uploads of reviews.

function downloadFile(name, parts, type) {
  createElement("a", { href: URL.createObjectURL(new Blob(parts, { type })), download: name }).click();
}

// Produces the same bytes as Python's csv module with errors="backslashreplace".
function downloadCsv(name, rows) {
  const formulas = new Set(plan.formulas);
  const formatCell = (text) => {
    const escaped = formulas.has(text) ? `'${text}` : text;
    const cell = escaped.replace(/\p{Surrogate}/gu, (unit) => `\\u${unit.charCodeAt(0).toString(16)}`);
    return /[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
  };
  const content = Array.from(rows, (cells) => `${cells.map(formatCell).join(",")}\r\n`).join("");
  downloadFile(name, ["\ufeff", content], "text/csv");
}

function saveAnswers() {
  loadStoredDecisions();
  const rows = data.sample.map((row) => [manifest.ids[row], getGivenLabel(row), getAnswer("sample", row)]);
  downloadCsv("answers.csv", [["id", "given_label", "verdict"], ...rows]);
}

// The timestamp in the file name prevents one review from overwriting another.
function saveReview() {
  loadStoredDecisions();
  const name = `review-${new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}.json`;
  const lines = Array.from(allDecisions.values(), (decision) => JSON.stringify(decision, data.decision_fields));
  const content = `{"format_version": ${data.format_version}, "decisions": [\n${lines.join(",\n")}\n]}\n`;
  downloadFile(name, [content], "application/json");
  showNotice(`Saved ${name}. Put it into the audit's directory, where ec-jax audit, fit, clean and verify find it.`);
}

function isValidDecision(decision) {
  const { question, answer, time } = decision;
  const validTypes = data.decision_fields.every((field) => field === "time" || typeof decision[field] === "string");
  const validTime = typeof time === "number" && time >= 0 && time < 2 ** 53;
  return validTypes && validTime && Object.hasOwn(data.answers, question) && data.answers[question].includes(answer);
}

// Merges the decisions in `file`, and returns a status message.
async function loadReview(file) {
  const { name } = file;
  const content = await file.text().then(JSON.parse).catch(() => null);
  if (!Array.isArray(content?.decisions)) return `${name} is damaged, or is not a review. Nothing was loaded.`;
  if (content.format_version > data.format_version) return `${name} is from a newer ec_jax. Upgrade, and audit again.`;
  const decisions = content.decisions.map((entry) => ({ ...DECISION_DEFAULTS, ...entry }));
  const invalidIndex = decisions.findIndex((decision) => !isValidDecision(decision));
  if (invalidIndex >= 0) return `Decision ${invalidIndex + 1} in ${name} is not valid. Nothing was loaded.`;
  const answered = decisions.filter((decision) => decision.answer);
  const numMatched = answered.filter((decision) => findRow(decision) !== undefined).length;
  if (answered.length && !numMatched) return `No decision in ${name} matches an example here. Nothing was loaded.`;
  loadStoredDecisions();
  for (const decision of decisions) mergeDecision(decision, { persist: true });
  dispatchEvent(new Event("decisionschange"));
  return `Loaded ${formatCount(numMatched)} of the ${formatCount(answered.length)} decisions in ${name}.`;
}

ui.saveAnswers.onclick = saveAnswers;
ui.saveReview.onclick = saveReview;
ui.loadReview.onclick = () => ui.reviewFile.click();
ui.reviewFile.onchange = async ({ target }) => {
  showNotice((await Promise.all([...target.files].map(loadReview))).join(" "));
  target.value = "";
};
