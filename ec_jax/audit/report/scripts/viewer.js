// The dialog that shows an enlarged card next to typical examples of its candidate classes.

function renderTypicalExamples(label) {
  const rows = data.typical[manifest.classes.indexOf(label)] ?? [];
  const examples = rows.map((row) => createDiv("", ...renderExample(row).slice(0, data.cards[row].image ? 1 : 2)));
  return rows.length ? [createElement("h2", {}, `Typical of ${label}`), createDiv("typical", ...examples)] : [];
}

function openViewer(item, onAnswer) {
  const examples = createDiv("", ...[getGivenLabel(item.row), item.alternative].flatMap(renderTypicalExamples));
  ui.viewerContent.replaceChildren(renderCard(createDiv("card"), item, { onAnswer, expanded: true }), examples);
  if (!ui.viewer.open) ui.viewer.showModal();
  ui.viewer.scrollTop = 0;
  if (!ui.picker.open) ui.viewerContent.focus({ preventScroll: true });
}

ui.viewerClose.onclick = () => ui.viewer.close();
