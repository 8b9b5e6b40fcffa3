// Tab navigation, progress and keyboard shortcuts. This script is last, and initialises the page.

let currentTab;
let pager;
let refreshTimer;

function computeProgress() {
  if (!pager || currentTab === "suspects") {
    const value = getAllAnsweredRows().size;
    const numLeft = manifest.flagged.filter(isUnreviewed).length;
    const text = `${formatCount(value)} reviewed, ${formatCount(numLeft)} suspects left`;
    return { value, total: value + numLeft, text };
  }
  const value = pager.items.filter(isAnswered).length;
  let text = `${formatCount(value)} of ${formatCount(pager.items.length)} answered`;
  const isWrongOrUnsure = (row) => ["wrong", "unsure"].includes(getAnswer("sample", row));
  if (currentTab === "check") text += `, ${data.sample.filter(isWrongOrUnsure).length} wrong or unsure`;
  return { value, total: pager.items.length, text };
}

function renderControls() {
  const { value, total, text } = computeProgress();
  Object.assign(ui.progress, { max: Math.max(1, total), value });
  ui.answered.textContent = ui.viewerProgress.textContent = text;
  ui.reviewed.textContent = formatCount(getAllAnsweredRows().size);
  ui.undo.disabled = ui.viewerUndo.disabled = !undoStack.length;
  const numPairRows = getUnreviewedPairRows().length;
  ui.acceptPair.hidden = !(ui.given.value && ui.suggested.value);
  ui.acceptPair.disabled = !numPairRows;
  ui.acceptPair.textContent = `Relabel all ${formatCount(numPairRows)} unreviewed as ${ui.suggested.value} (A)`;
  if (currentTab === "export") renderExport();
}

function refreshPage() {
  pager?.refreshCards();
  renderControls();
}

function showTab() {
  const [name, query] = location.hash.slice(1).split("?");
  const links = [...document.querySelectorAll("nav a")];
  const getTabName = (link) => link.hash.slice(1).split("?")[0];
  const currentLink = links.find((link) => getTabName(link) === name) ?? links[0];
  currentTab = getTabName(currentLink);
  if (currentTab === name) currentLink.hash = location.hash;  // The link restores the tab's filters.
  for (const link of links) link.ariaCurrent = link === currentLink;
  for (const panel of document.querySelectorAll("main > section")) panel.hidden = panel.id !== `tab-${currentTab}`;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  ui.showMore.hidden = true;
  showNotice("");
  pager = PAGER_FACTORIES[currentTab]?.(new URLSearchParams(query));
  if (pager?.cursor) pager.nodes[pager.cursor].scrollIntoView({ block: "nearest" });
  if (currentTab === "confusions" && !ui.matrix.rows.length) renderConfusions();
  renderControls();
}

function undoLastEdit() {
  const edits = undoStack.pop();
  if (!edits) return;
  recordEdits(edits);
  const index = pager?.items.findIndex((item) => item.row === edits[0].row);
  if (index >= 0) pager.scrollToCard(index);
  else showNotice(`Undid the last decision, about ${manifest.ids[edits[0].row]}.`);
}

function toggleViewer() {
  if (ui.viewer.open) ui.viewer.close();
  else if (pager.nodes.length) pager.enlargeCard(pager.cursor);
}

function filterByCurrentPair() {
  if (currentTab !== "suspects" || !pager.nodes.length) return;
  const { row, alternative } = pager.items[pager.cursor];
  setFilters({ given: getGivenLabel(row), suggested: alternative });
}

const acceptCurrentPair = () => currentTab === "suspects" && ui.acceptPair.click();
const CURSOR_STEPS = { arrowleft: -1, arrowright: 1 };
const SHORTCUTS = { z: undoLastEdit, e: toggleViewer, p: filterByCurrentPair, a: acceptCurrentPair };

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const hasModifier = event.altKey || ((event.ctrlKey || event.metaKey) && (key !== "z" || event.shiftKey));
  if (!pager || hasModifier || ui.picker.open || event.target.matches("select, input")) return;
  pager.usesKeyboard = true;
  if (key in CURSOR_STEPS) pager.scrollToCard(pager.cursor + CURSOR_STEPS[key]);
  else if (event.repeat) return;  // A held key answers only once.
  else if (key in SHORTCUTS) SHORTCUTS[key]();
  else if (!pager.handleShortcut(key)) return;
  event.preventDefault();
});
addEventListener("pointerdown", () => { if (pager) pager.usesKeyboard = false; });
addEventListener("hashchange", showTab);
addEventListener("decisionschange", () => showNotice(""));
addEventListener("decisionschange", refreshPage);
addEventListener("storage", ({ key }) => {  // Debounced: another browser tab may write thousands of decisions at once.
  if (key === policyStorageKey) loadStoredPolicy();
  loadStoredDecisions([key]);
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refreshPage, 30);
});
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  loadStoredDecisions();
  refreshPage();
});
addEventListener("beforeunload", (event) => !ui.storageWarning.hidden && undoStack.length && event.preventDefault());
ui.showMore.onclick = () => pager.appendPage();
ui.undo.onclick = ui.viewerUndo.onclick = undoLastEdit;
ui.viewerBack.onclick = () => pager.scrollToCard(pager.cursor - 1);
ui.viewerNext.onclick = () => pager.scrollToCard(pager.cursor + 1);

if (data.format_1_page) importFormat1Storage(data.format_1_page);
for (const decision of data.decisions) mergeDecision(decision);
loadStoredDecisions();
loadStoredPolicy();
ui.loading.hidden = true;
document.querySelector("main").hidden = false;
showTab();
