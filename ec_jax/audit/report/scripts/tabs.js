// The items of each tab. The filters on the suspects are stored in the URL, so they survive Back and a reload.

const FILTERS = ["given", "suggested", "show"];
const MAX_MENU_CLASSES = 2000;

function setFilters(filters) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value)).toString();
  location.hash = query ? `suspects?${query}` : "suspects";
}

// An unflagged row's suggested label is its given label, so the nearest other class is offered instead.
function getAlternativeLabel(row) {
  const candidates = [getSuggestedLabel(row), getClassName(data.cards[row]?.alternative)];
  return candidates.find((label) => label !== getGivenLabel(row)) ?? "";
}

const makeLabelItem = (row, alternative, extra) => ({ row, question: "label", alternative, ...extra });
const createBulkButton = (text, getEdits) => createElement("button", { onclick: () => applyEdits(getEdits()) }, text);

function addHeading(items, ...heading) {
  if (items.length) items[0].heading = heading;
  return items;
}

// Returns the unreviewed suspects of the filtered pair of classes, including those without a card.
function getUnreviewedPairRows() {
  const given = ui.given.value;
  const suggested = ui.suggested.value;
  if (!given || !suggested || given === suggested) return [];
  const isInPair = (row) => getGivenLabel(row) === given && getSuggestedLabel(row) === suggested;
  return manifest.flagged.filter((row) => isInPair(row) && isUnreviewed(row));
}

function createSuspectsPager(query) {
  for (const name of FILTERS) ui[name].value = query.get(name) ?? "";
  const [given, suggested, show] = FILTERS.map((name) => ui[name].value);
  const makeItems = (rows) => rows
    .filter((row) => (show !== "open" || !getAnswer("label", row)) && (!given || getGivenLabel(row) === given))
    .map((row) => makeLabelItem(row, getAlternativeLabel(row), { showScore: true }))
    .filter((item) => !suggested || item.alternative === suggested);
  const reviewedOnly = show === "done";
  const items = makeItems(reviewedOnly ? getAnsweredRows("label") : data.suspects);
  const borderline = makeItems(reviewedOnly ? [] : data.borderline);
  addHeading(borderline, "The rows from here on are not flagged. They have the next highest scores.");
  ui.clearFilters.hidden = !(given || suggested || show);
  const countText = `${formatCount(items.length)} on this page`;
  ui.matches.textContent = flaggedRows.size || reviewedOnly ? countText : "No label is suspected.";
  return new CardPager(ui.suspectsCards, [...items, ...borderline], items.length);
}

// Returns all rows of `group` but one: the first reviewed row or, if the labels agree, the first row.
function getRedundantRows(group) {
  const remaining = group.filter((row) => getReviewedLabel(row) !== null);
  const labelsAgree = new Set(remaining.map(getGivenLabel)).size === 1;
  const keptRow = remaining.find(getReviewedLabel) ?? (labelsAgree ? remaining[0] : undefined);
  if (keptRow !== undefined) return remaining.filter((row) => row !== keptRow);
  showNotice("These copies have different labels. Choose the right label on the one to keep.");
  return [];
}

function createDuplicatesPager() {
  const items = data.groups.flatMap((rows, index) => {
    const group = manifest.duplicates[index];
    const labels = [...new Set(group.map((row) => getReviewedLabel(row) ?? getGivenLabel(row)).filter(Boolean))];
    const groupItems = rows.map((row) => makeLabelItem(row, labels.find((label) => label !== getGivenLabel(row))));
    const title = `${formatCount(group.length)} copies${labels.length > 1 ? " with conflicting labels" : ""}`;
    const button = createBulkButton("Keep only one", () => getRedundantRows(group).map(makeRemoveEdit));
    return addHeading(groupItems, createElement("b", {}, title), button);
  });
  return new CardPager(ui.duplicatesCards, items);
}

function createLeaksPager() {
  const names = plan.sparse_columns.also_in;
  const makeItem = (row) => makeLabelItem(row, "", { leakImage: data.leak_images[row], note: `Also ${names[row]}` });
  return new CardPager(ui.leaksCards, data.leaks.map(makeItem));
}

function createOutliersPager() {
  const makeItem = (row) => makeLabelItem(row, flaggedRows.has(row) ? getAlternativeLabel(row) : "");
  const blanksTitle = createElement("b", {}, `Blank images: ${formatCount(manifest.blanks.length)}`);
  const button = createBulkButton("Remove them all", () => manifest.blanks.filter(isUnreviewed).map(makeRemoveEdit));
  return new CardPager(ui.outliersCards, [
    ...addHeading(data.blanks.map(makeItem), blanksTitle, button),
    ...addHeading(data.outliers.map(makeItem), createElement("b", {}, "Outliers, highest score first")),
  ]);
}

const PAGER_FACTORIES = {
  suspects: createSuspectsPager,
  duplicates: createDuplicatesPager,
  leaks: createLeaksPager,
  outliers: createOutliersPager,
  check: () => new CardPager(ui.checkCards, data.sample.map((row) => ({ row, question: "sample" }))),
};

for (const [menu, getLabel] of [[ui.given, getGivenLabel], [ui.suggested, getSuggestedLabel]]) {
  const listsAllClasses = manifest.classes.length <= MAX_MENU_CLASSES;
  const labels = listsAllClasses ? manifest.classes : [...new Set(manifest.flagged.map(getLabel))].sort();
  menu.append(new Option("any label", ""), ...labels.map((label) => new Option(label, label)));
}
for (const menu of FILTERS.map((name) => ui[name])) {
  let usesPointer = false;
  menu.onpointerdown = menu.onkeydown = (event) => { usesPointer = event.type === "pointerdown"; };
  menu.onchange = () => {
    if (usesPointer) menu.blur();  // A focused menu would capture the cards' keyboard shortcuts.
    setFilters(Object.fromEntries(FILTERS.map((name) => [name, ui[name].value])));
  };
}
ui.clearFilters.onclick = () => setFilters({});
ui.acceptPair.onclick = () => applyEdits(getUnreviewedPairRows().map((row) => makeLabelEdit(row, ui.suggested.value)));
